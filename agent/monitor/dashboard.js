// Draws a status with its timeline. Names and reasons come from users, so all text enters the page
// through text nodes, and never as markup.
"use strict";

const REFRESH_MS = 2000;
const COLOURS = ["green", "violet", "amber", "blue", "red"];
const STATE_COLOURS = { training: "green", finished: "blue", failed: "red" };
const NO_SCORES = new Set(["time", "event", "step", "epoch", "samples", "loss"]);
const EVENTS_SHOWN = 200;

const byId = (id) => document.getElementById(id);
const known = (value) => typeof value === "number";
const plural = (count, one, many = one + "s") => `${count} ${count === 1 ? one : many}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Numbers and times

const whole = (value) => Math.round(value).toLocaleString("en");
const brief = (value) => (Math.abs(value) >= 1000 ? whole(value) : String(Number(value.toPrecision(4))));

function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const s = Math.floor(seconds), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (m === 0) return `${s} s`;
  if (h === 0) return `${m} min ${s % 60} s`;
  return h < 48 ? `${h} h ${m % 60} min` : `${Math.floor(h / 24)} d ${h % 24} h`;
}

function clock(time, { date = false, seconds = true } = {}) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (seconds) parts.second = "2-digit";
  if (date) Object.assign(parts, { month: "short", day: "numeric" });
  return new Date(time * 1000).toLocaleString("en", parts);
}

// Charts

const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from || 1)) * (end - start);

function multiples(from, to, step) {
  const first = Math.ceil(from / step);
  const count = Math.floor(to / step) - first + 1;
  return Array.from({ length: count > 0 && count < 100 ? count : 0 }, (_, i) => (first + i) * step);
}

function ticks(from, to, most) {
  const rough = (to - from) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  return multiples(from, to, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
}

// The first few losses would otherwise flatten all the others.
function range(values, withoutPeaks) {
  const sorted = [...values].sort((a, b) => a - b);
  const low = sorted[0], top = sorted.at(-1);
  const usual = sorted[Math.floor(0.9 * (sorted.length - 1))];
  const high = withoutPeaks && sorted.length > 50 ? Math.min(top, low + 3 * (usual - low)) : top;
  const margin = 0.06 * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low >= 0 ? Math.max(low - margin, 0) : low - margin, high + margin];
}

function showKey(id, entries) {
  byId(id).replaceChildren(
    ...entries.map(([sign, colour, text]) => html("span", {}, html("span", { class: colour }, sign), " " + text)));
}

function drawSeries(one, x, y) {
  const path = (points, column) => points.map((p) => `${x(p[0]).toFixed(1)},${y(p[column]).toFixed(1)}`).join(" ");
  const band = one.points[0].length > 2 && `${path(one.points, 2)} ${path([...one.points].reverse(), 3)}`;
  const dots = one.points.length <= (band ? 1 : 40) ? one.points : [];
  return svg("g", { class: one.colour },
    band && svg("polygon", { class: "wash", points: band }),
    svg("polyline", { class: "curve", points: path(one.points, 1) }),
    dots.map((p) => svg("circle", { class: "mark", cx: x(p[0]), cy: y(p[1]), r: 3.5 })));
}

function describeNearest(series, step) {
  const nearest = (points) => points.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));
  return series
    .map((one) => `${one.name} ${brief(nearest(one.points)[1])} at step ${whole(nearest(one.points)[0])}`)
    .join("\n");
}

// A series has points [step, value], perhaps followed by the least and the most that the value stands for.
function drawChart(id, allSeries, absent) {
  const series = allSeries.filter((one) => one.points.length > 0);
  showKey(id + "-key", series.map((one) => ["●", one.colour, `${one.name} ${brief(one.points.at(-1)[1])}`]));
  if (series.length === 0) return byId(id).replaceChildren(html("p", { class: "empty" }, absent));
  const width = byId(id).clientWidth, height = 220, left = 46, bottom = height - 20;
  const points = series.flatMap((one) => one.points);
  const last = Math.max(...points.map((p) => p[0]), 1);
  const [low, high] = range(points.map((p) => p[1]), id === "loss");
  const x = scale(0, last, left, width - 14), y = scale(low, high, bottom, 6);
  const chart = svg("svg", { width, height, role: "img", "aria-label": id },
    ticks(low, high, 5).flatMap((value) => [
      svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, brief(value))]),
    ticks(0, last, width / 90).filter(Number.isInteger).map((step) =>
      svg("text", { x: x(step), y: height - 3, "text-anchor": "middle" }, whole(step))),
    svg("svg", { width, height: bottom }, series.map((one) => drawSeries(one, x, y))));
  chart.describe = (offset) => describeNearest(series, scale(left, width - 14, 0, last)(offset));
  byId(id).replaceChildren(chart);
}

function drawCurves(data) {
  const { loss, evaluations } = data.timeline;
  const scores = (name) => evaluations.filter((e) => known(e[name])).map((e) => [e.step, e[name]]);
  const plain = data.self?.plain && "A plain program reports no steps.";
  drawChart("loss",
    [{ name: "training", colour: "blue", points: loss }, { name: "test", colour: "amber", points: scores("loss") }],
    plain || "No loss has been reported.");
  const names = Object.keys(evaluations.at(-1) ?? {}).filter((name) => !NO_SCORES.has(name));
  drawChart("scores",
    names.map((name, i) => ({ name, colour: COLOURS[i % COLOURS.length], points: scores(name) })),
    plain || "No epoch has been evaluated.");
}

// What happened

function describeMark(mark) {
  switch (mark.event) {
    case "worker_exited": return ["red", `worker ${mark.local_rank} of node ${mark.node} ${mark.reason}`];
    case "evicted": return ["red", `node ${mark.node} ${mark.reason}`];
    case "quarantined": return ["amber", `node ${mark.node} is quarantined for ${duration(mark.seconds)}: it ${mark.reason}`];
    case "error": return ["red", `node ${mark.node}: ${mark.message}`];
    case "corruption": return ["red", `node ${mark.node} found a replica that differs`];
    case "checkpoint_failed": return ["red", `node ${mark.node} could not save: ${mark.reason}`];
    case "straggler": return ["amber", `rank ${mark.rank} on node ${mark.node} takes ${brief(mark.slowness)} times as long`];
    case "restored": return ["violet", "resumed from a checkpoint"];
    case "stopped": return ["violet", "stopped with elastic-ctl"];
    default: return ["blue", mark.digest ? `finished, with weights ${mark.digest}` : "finished"];
  }
}

function happenings(timeline) {
  const changes = timeline.changes.map((change) => ({
    ...change,
    colour: change.cause === "join" ? "green" : "red",
    text: change.reason + (change.waiting ? "; too few are left to train" : "") +
      (change.catch_up_steps ? `; caught up during ${change.catch_up_steps} step${change.catch_up_steps > 1 ? "s" : ""}` : ""),
  }));
  const marks = timeline.marks.map((mark) => {
    const [colour, text] = describeMark(mark);
    return { ...mark, colour, text };
  });
  return [...changes, ...marks].sort((a, b) => a.time - b.time);
}

function drawEvents(data) {
  const { from, to, forgotten } = data.timeline;
  const rows = happenings(data.timeline).slice(-EVENTS_SHOWN).reverse().map((item) =>
    html("tr", {},
      html("td", { class: item.colour }, "●"),
      html("td", { class: "dim" }, clock(item.time, { date: to - from > 43200 || !data.self })),
      html("td", { class: "dim number" }, known(item.step) && `step ${whole(item.step)}`),
      html("td", { class: "wide" }, item.text),
      html("td", { class: "dim number" }, known(item.nodes) && plural(item.nodes, "node")),
      html("td", { class: "dim number" }, known(item.pause_seconds) && `${duration(item.pause_seconds)} pause`)));
  if (rows.length === EVENTS_SHOWN || forgotten > 0)
    rows.push(html("tr", {}, html("td", { class: "dim", colspan: 6 }, "The events files have the earlier ones.")));
  byId("events").replaceChildren(...rows);
}

// The timeline

function lanesOf(timeline, from, to) {
  const open = Object.entries(timeline.joined).map(([node, since]) => ({ node, from: since, to, open: true }));
  const lanes = new Map();
  for (const span of [...timeline.spans, ...open].sort((a, b) => a.from - b.from))
    if (span.to >= from) lanes.set(span.node, [...(lanes.get(span.node) ?? []), span]);
  return [...lanes];
}

function drawTimeAxis(from, to, x, width, height) {
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
  const rough = (to - from) / (width / 130);
  const step = steps.find((s) => s >= rough) ?? 86400 * Math.ceil(rough / 86400);
  const zone = 60 * new Date(to * 1000).getTimezoneOffset();
  return multiples(from - zone, to - zone, step).map((local) => local + zone).flatMap((time) => [
    svg("line", { class: "grid", x1: x(time), x2: x(time), y1: 16, y2: height }),
    svg("text", { x: x(time), y: 10, "text-anchor": "middle" }, clock(time, { date: step >= 21600, seconds: step < 60 }))]);
}

function drawLane([node, spans], y, x, left, live) {
  const label = node.length > 22 ? "…" + node.slice(-21) : node;
  return [
    svg("text", { x: left - 10, y: y + 4, "text-anchor": "end", "data-tip": node }, label),
    ...spans.map((span) => svg("rect", {
      class: "span " + (span.open || !live ? "blue" : "dim"), rx: 3, x: x(span.from), y: y - 5, height: 10,
      width: Math.max(x(span.to) - x(span.from), 2),
      "data-tip": `${node}\n${clock(span.from, { date: true })}, for ${duration(span.to - span.from)}`,
    }))];
}

function drawPauses(changes, x, height) {
  return changes.filter((change) => known(change.pause_seconds)).map((change) => {
    const start = x(change.paused_since);
    const width = Math.max(x(change.paused_since + change.pause_seconds) - start, 1);
    return svg("rect", { class: "wash amber", x: start, y: 16, width, height: height - 16 });
  });
}

function drawTimeline(data) {
  const { timeline } = data;
  showKey("timeline-key",
    [["▬", "blue", "member"], ["●", "green", "join"], ["●", "red", "fault or drain"], ["▮", "amber", "pause"], ["◆", "violet", "checkpoint"]]);
  const to = data.self ? Math.max(data.time, timeline.to) : timeline.to;
  const from = Math.max(timeline.from, to - (Number(byId("window").value) || Infinity));
  const lanes = lanesOf(timeline, from, to);
  if (lanes.length === 0) return byId("timeline").replaceChildren(html("p", { class: "empty" }, "No group has formed."));
  const longest = lanes.reduce((most, [node]) => Math.max(most, Math.min(node.length, 22)), 6);
  const width = byId("timeline").clientWidth, left = 16 + 6.6 * longest, height = 56 + 19 * lanes.length;
  const place = scale(from, to, left, width - 24), x = (time) => place(Math.max(time, from));
  const rows = new Map(lanes.map(([node], i) => [node, 64 + 19 * i]));
  const shown = (item) => item.time >= from;
  byId("timeline").replaceChildren(svg("svg", { width, height, role: "img", "aria-label": "timeline" },
    drawTimeAxis(from, to, x, width - left, height),
    drawPauses(timeline.changes.filter(shown), x, height),
    svg("text", { x: left - 10, y: 30, "text-anchor": "end" }, "events"),
    svg("text", { x: left - 10, y: 48, "text-anchor": "end" }, "saves"),
    lanes.flatMap((lane) => drawLane(lane, rows.get(lane[0]), x, left, data.self)),
    timeline.checkpoints.filter(shown).map((save) => svg("path", {
      class: "mark violet", d: `M${x(save.time)} 38l6 6l-6 6l-6 -6z`, "data-tip": `step ${whole(save.step)} was saved`,
    })),
    happenings(timeline).filter(shown).map((item) => svg("circle", {
      class: "mark " + item.colour, r: 5, cx: x(item.time),
      cy: (["red", "amber"].includes(item.colour) && rows.get(item.node)) || 26,
      "data-tip": `${clock(item.time, { date: true })}\n${item.text}`,
    }))));
}

// The present

function drawRanks(data) {
  const ranks = data.nodes.flatMap((node) => node.ranks.map((rank) => ({ ...rank, node })));
  const speeds = ranks.map((rank) => rank.samples_per_second).filter(known).sort((a, b) => b - a);
  const usual = speeds[Math.floor((speeds.length - 1) / 2)];
  const name = (node) => html("td", { class: "name", "data-tip": `${node.name}\n${node.address}` }, node.name);
  const busy = ranks.sort((a, b) => a.rank - b.rank).map(({ rank, node, samples_per_second: speed }) => {
    const meter = html("div", { class: "meter " + (speed < usual / 2 ? "amber" : "blue") });
    meter.style.width = `${known(speed) ? (100 * speed) / speeds[0] : 0}%`;
    return html("tr", {}, html("td", { class: "dim number" }, String(rank)), name(node),
      html("td", { class: "wide" }, meter), html("td", { class: "number" }, known(speed) ? whole(speed) : "–"));
  });
  const idle = data.nodes.filter((node) => node.ranks.length === 0).map((node) =>
    html("tr", {}, html("td", {}), name(node), html("td", { class: "dim wide", colspan: 2 }, node.role)));
  byId("ranks").replaceChildren(...busy, ...idle);
  byId("ranks-panel").hidden = !data.self;
  byId("events-panel").className = data.self ? "two-thirds" : "";
}

function figuresOf(data) {
  const live = Boolean(data.self), { checkpoint, counts, timeline } = data;
  const count = (role) => data.nodes.filter((node) => node.role === role).length;
  const names = new Set([...timeline.spans.map((span) => span.node), ...Object.keys(timeline.joined)]);
  return [
    ["Step", whole(data.step), known(data.total_steps) && `of ${whole(data.total_steps)}, in epoch ${data.epoch}`],
    ["Samples a second", known(data.samples_per_second) && whole(data.samples_per_second),
      known(data.step_seconds) && `${duration(data.step_seconds)} a step`],
    live
      ? ["Time left", known(data.seconds_left) && duration(data.seconds_left), known(data.seconds_left) &&
          `until ${clock(data.time + data.seconds_left, { date: data.seconds_left > 43200, seconds: false })}`]
      : ["Duration", duration(timeline.to - timeline.from), `from ${clock(timeline.from, { date: true })}`],
    live
      ? ["Nodes", String(count("member")),
          `${data.min_nodes} to ${data.max_nodes}; ${plural(data.world, "worker")}, ${plural(count("spare"), "spare")}`]
      : ["Nodes", String(names.size), "have taken part"],
    ["Goodput", known(data.goodput) && `${(100 * data.goodput).toFixed(1)}%`,
      `${plural(counts.recovery.count, "recovery", "recoveries")}, ${duration(data.lost_seconds)} lost`],
    ["Last checkpoint", checkpoint && `step ${whole(checkpoint.step)}`,
      checkpoint && (live ? `${duration(Math.max(data.time - checkpoint.time, 1))} ago` : clock(checkpoint.time, { date: true }))],
  ];
}

function noticesOf(data) {
  const silent = data.state === "training" && known(data.step_seconds) && data.time - data.step_time;
  return [
    data.self && !data.self.etcd_up && "This node cannot use etcd, so what it knows of the others may be old.",
    data.self && data.state === "waiting" && `Waiting for nodes: the job needs ${data.min_nodes}.`,
    silent > Math.max(60, 10 * data.step_seconds) && `No step for ${duration(silent)}. The job may be evaluating, or stuck.`,
    data.failed_save?.time > (data.checkpoint?.time ?? 0) && `The last save failed: ${data.failed_save.reason}`,
    known(data.micro_batches) && data.world > data.micro_batches &&
      `Only ${data.micro_batches} of the workers can be busy, one for each micro-batch of a step.`,
    ...data.nodes.filter((node) => node.quarantine).map(({ name, quarantine }) =>
      `Node ${name} is quarantined for another ${duration(Math.max(quarantine.until - data.time, 1))}: it ${quarantine.reason}`),
    data.trouble ?? (data.loading && "Reading the run's events…"),
  ];
}

function showNotices(texts) {
  byId("notices").replaceChildren(...texts.filter((text) => text).map((text) => html("p", { class: "notice" }, text)));
}

function draw(data) {
  const done = known(data.total_steps) ? Math.min(data.step / data.total_steps, 1) : 0;
  document.title = `${Math.floor(100 * done)}% ${data.state} · ${data.job}`;
  byId("job").textContent = data.job;
  byId("state").textContent = data.state;
  byId("state").className = "pill " + (STATE_COLOURS[data.state] ?? "amber");
  byId("source").textContent = data.self
    ? `Elastic Train · served by ${data.self.name} at ${clock(data.time)}`
    : `Elastic Train · report of ${clock(data.time, { date: true })}`;
  byId("bar").firstChild.style.width = `${100 * done}%`;
  byId("figures").replaceChildren(...figuresOf(data).map(([name, value, remark]) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: "value" }, value || "–"), html("dd", {}, remark || " "))));
  for (const part of [drawCurves, drawTimeline, drawRanks, drawEvents]) part(data);
}

function showTip(event) {
  const chart = event.target.closest(".chart > svg");
  const text = event.target.dataset?.tip ?? chart?.describe?.(event.clientX - chart.getBoundingClientRect().left);
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

let shown = JSON.parse(byId("data").textContent);
const redraw = () => shown && draw(shown);

function showLoss() {
  document.body.classList.add("stale");
  document.title = `no contact · ${shown?.job ?? "Elastic Train"}`;
  byId("state").textContent = "no contact";
  byId("state").className = "pill amber";
  showNotices(["This node does not answer. It may have finished or left; any other node shows the same job."]);
}

async function refresh() {
  const reply = await fetch("dashboard.json", { signal: AbortSignal.timeout(15000) })
    .then(async (response) => (response.ok ? response.json() : response.status))
    .catch(() => null);
  setTimeout(refresh, reply?.loading && !reply.trouble ? 100 : REFRESH_MS);
  if (reply === 429) return; // busy with another viewer
  if (!reply?.timeline) return showLoss();
  shown = reply;
  document.body.classList.remove("stale");
  showNotices(noticesOf(shown));
  draw(shown);
}

addEventListener("resize", redraw);
addEventListener("pointermove", showTip);
byId("window").addEventListener("change", redraw);
if (shown) {
  showNotices(noticesOf(shown));
  draw(shown);
} else {
  refresh();
}
