// Draws the figures that the server put in the page, and keeps the 3D view's layers in the address.

for (const select of document.querySelectorAll("form select")) {
  select.addEventListener("change", () => select.form.submit());
}

const switches = [...document.querySelectorAll(".layers input")];
if (switches.length && location.hash) {
  const chosen = location.hash.slice(1).split(",");
  for (const box of switches) box.checked = chosen.includes(box.value);
}

function withVisibility(traces) {
  const on = switches.filter((box) => box.checked).map((box) => box.value);
  const holds = (layer) => (layer.startsWith("!") ? !on.includes(layer.slice(1)) : on.includes(layer));
  return traces.map((trace) => ({ ...trace, visible: (trace.meta ?? []).every(holds) }));
}

function theme(plot) {
  const { color, fontFamily } = getComputedStyle(plot);
  const card = getComputedStyle(plot.closest(".card"));
  const axis = { gridcolor: card.borderTopColor, zeroline: false, automargin: true, ticklabelstandoff: 6 };
  return {
    layout: {
      font: { family: fontFamily, size: 12, color },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: card.backgroundColor, bordercolor: card.borderTopColor, font: { color: card.color } },
      hovermode: "closest",
      xaxis: axis,
      yaxis: axis,
    },
  };
}

async function draw(plot) {
  const figure = JSON.parse(plot.querySelector("script").textContent);
  const layout = { ...figure.layout, template: theme(plot) };
  const config = { responsive: true, displayModeBar: false };
  const update = () => Plotly.react(plot, withVisibility(figure.data), layout, config);
  await update();
  plot.on("plotly_click", ({ points }) => points[0].customdata && location.assign(points[0].customdata));
  for (const box of switches) {
    box.addEventListener("change", () => {
      const on = switches.filter((other) => other.checked).map((other) => other.value);
      history.replaceState(null, "", `#${on.join(",") || "none"}`);
      update();
    });
  }
  plot.dataset.drawn = "";
}

const plots = [...document.querySelectorAll(".plot")];
if (plots.length) {
  const library = Object.assign(document.createElement("script"), { src: "/plotly/plotly.min.js" });
  library.addEventListener("load", () => plots.forEach(draw));
  document.head.append(library);
}
