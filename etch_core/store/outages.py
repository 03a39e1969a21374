"""Tells storage that is out of reach, which may pass, from errors that will happen again."""


def is_outage(error: BaseException | None) -> bool:
    from aiohttp import ClientError
    from botocore import exceptions

    while error:
        answer = error.response if isinstance(error, exceptions.ClientError) else {}
        if answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            return True
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | ClientError):
            return True
        error = error.__cause__
    return False
