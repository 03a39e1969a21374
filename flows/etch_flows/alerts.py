"""The events that the flows raise, and the automations that act on them."""

import os
from datetime import timedelta
from typing import Any

from etch_core.errors import InputError
from etch_core.store.records import Decision
from etch_flows.notices import notice
from etch_tasks.orchestrator import TAG, emit_event, get_client

PROMOTED, KEPT, REGRESSED = "etch.model.promoted", "etch.model.not-promoted", "etch.model.regressed"
_TAGGED = {"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{TAG}"}
_ENDS = {f"prefect.flow-run.{state}" for state in ("Completed", "Failed", "TimedOut", "Cancelled", "Crashed")}
# A run that hangs still sends heartbeats. It shows when the schedule cancels the next one.
_ALERTS = {"prefect.flow-run.Failed", "prefect.flow-run.Crashed", "prefect.flow-run.Cancelled", REGRESSED}
# Chat services show `text`. Every value goes through `tojson`, so that no message can break the document.
_PAYLOAD = """
{%- set message = event.payload.get("message") or event.resource.get("prefect.state-message", "") -%}
{%- set subject = event.resource.get("prefect.resource.name", "") -%}
{"event": {{ event.event | tojson }}, "resource": {{ event.resource.id | tojson }},
"text": {{ (event.event ~ ", " ~ subject ~ ": " ~ message) | tojson }}}"""


def announce(event: str, decision: Decision) -> None:
    message = f"{decision.reference} against {decision.rival} on dev. {decision.reason}"
    resource = {"prefect.resource.id": f"etch.model.{decision.name}", "prefect.resource.name": decision.reference}
    emit_event(event, resource, related=[_TAGGED], payload={"message": message})
    notice(f"{event}: {message}")


def install_automations(silence_minutes: float) -> bool:
    """Returns whether ETCH_WEBHOOK_URL is set. If not, a webhook that was installed before stays."""
    from prefect.blocks.webhook import Webhook
    from prefect.events.actions import CallWebhook, ChangeFlowRunState

    heartbeat = "prefect.flow-run.heartbeat"
    lost = f"No heartbeat for {silence_minutes:g} minutes: the process or its machine has gone."
    _install(
        "etch: crash runs whose heartbeat is lost",
        ChangeFlowRunState.model_validate({"state": "CRASHED", "message": lost}),
        posture="Proactive",
        after={heartbeat},
        expect={heartbeat, *_ENDS},
        for_each={"prefect.resource.id"},
        within=timedelta(minutes=silence_minutes),
    )
    if url := os.environ.get("ETCH_WEBHOOK_URL", "").strip():
        if not url.startswith(("http://", "https://")):
            raise InputError("ETCH_WEBHOOK_URL must start with https:// or http://.")
        # Such a URL is a secret. The server encrypts a block, and hides it in its answers.
        webhook = Webhook.model_validate({"url": url, "headers": {"Content-Type": "application/json"}})
        block: Any = webhook.save("etch-alerts", overwrite=True)
        action = CallWebhook(block_document_id=block, payload=_PAYLOAD)
        _install("etch: call the webhook", action, expect=_ALERTS, for_each={"prefect.resource.id"})
    return bool(url)


def _install(name: str, action: object, **trigger: object) -> None:
    from prefect.events.schemas.automations import AutomationCore

    automation = AutomationCore.model_validate(
        {"name": name, "trigger": {"type": "event", "match_related": _TAGGED, **trigger}, "actions": [action]}
    )
    with get_client(sync_client=True) as client:
        if installed := client.read_automations_by_name(name):
            # An update sends only the fields that were set, and the server wants all but the owner.
            whole = AutomationCore.model_validate(automation.model_dump(exclude={"owner_resource"}))
            client.update_automation(installed[0].id, whole)
        else:
            client.create_automation(automation)
