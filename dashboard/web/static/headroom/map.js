// Draws the GPU maps: a box for each rack, in it a block for each node, and in that a cell for each card.

import { colouring } from "./map_colours.js";

const MOST_NODES_NAMED = 96;
const MOST_HOLDERS_NAMED = 3;
const NODES_ACROSS = 8;
const MOST_CELLS = 128; // As the API cuts a node's cells.
const STATES = {
  requested: "requested",
  idle: "held but idle",
  partly: "partly held",
  free: "free",
  unavailable: "on a closed node",
  faulty: "has a fatal fault",
  unhealthy: "unhealthy",
};

const make = (tag, className = "", textContent = "") => Object.assign(document.createElement(tag), { className, textContent });
const byName = new Intl.Collator("en", { numeric: true }).compare;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function link(base, path, parameters = {}) {
  const url = new URL(base, location.href);
  url.pathname += path.map((part) => `${encodeURIComponent(part)}/`).join("");
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  return url;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

function captionOf({ counted, nodes }) {
  const where = counted === nodes.length ? "here" : `for ${counted} of these nodes`;
  const caveat = counted ? ` Kubernetes reports only counts ${where}, so a cell is not one particular card.` : "";
  const cut = nodes.some((node) => node.cells.length >= MOST_CELLS) ? ` A node shows only its first ${MOST_CELLS} cells.` : "";
  return `Point at a cell to see who holds it.${caveat}${cut}`;
}

class KindDrawing {
  constructor(kind, workloads, settings, classOf) {
    Object.assign(this, { kind, workloads, settings, classOf });
    this.named = kind.nodes.length <= MOST_NODES_NAMED;
    this.cells = new WeakMap();
  }

  draw(holder) {
    const picture = make("div", this.named ? "picture named" : "picture");
    picture.append(...(this.kind.level ? this.rows() : [this.nodes(this.kind.nodes)]));
    const caption = make("p", "map-caption", captionOf(this.kind));
    const resting = caption.textContent;
    picture.addEventListener("pointerleave", () => (caption.textContent = resting));
    picture.addEventListener("pointerover", ({ target }) => {
      if (this.cells.has(target)) caption.textContent = this.describe(this.cells.get(target));
    });
    picture.addEventListener("click", (event) => {
      const { cell } = this.cells.get(event.target) ?? {};
      if (!cell?.pod || event.metaKey || event.ctrlKey) return;
      event.preventDefault();
      location.href = link(this.settings.pods, [], { namespace: cell.namespace, name: cell.pod });
    });
    holder.replaceChildren(picture, caption);
  }

  describe({ node, cell }) {
    const workload = this.workloads[cell.workload];
    const pod = cell.namespace ? `, ${cell.namespace}/${cell.pod ?? "a claim"}` : "";
    const of = workload && !workload.ref.startsWith("Pod/") ? ` of ${workload.ref}` : "";
    return `${node.name}: ${STATES[cell.state]}${pod}${of}${workload?.owner ? `, by ${workload.owner}` : ""}`;
  }

  // The racks that share all wider levels stand together. Nodes keep their place in a rack as they fill and empty.
  *rows() {
    const { domains, nodes, level_name: level } = this.kind;
    const inside = grouped([...nodes].sort((a, b) => byName(a.name, b.name)), (node) => node.domain);
    const across = Math.min(NODES_ACROSS, Math.max(...[...domains.keys()].map((place) => inside.get(place).length)));
    for (const [name, places] of grouped(domains.keys(), (place) => domains[place].domain.slice(0, -1).filter(Boolean).join(" / "))) {
      const racks = make("div", "racks");
      racks.style.setProperty("--across", across);
      racks.append(...places.map((place) => this.rack(domains[place], inside.get(place))));
      yield this.row(name, racks);
    }
    if (inside.has(undefined)) yield this.row(`No ${level} label`, this.nodes(inside.get(undefined)));
  }

  row(name, content) {
    const row = make("div", "rack-row");
    row.append(...(name ? [make("p", "rack-row-name", name)] : []), content);
    return row;
  }

  rack({ domain, free, free_nodes: whole }, nodes) {
    const rack = make("div", "rack");
    const name = make("a", "", domain.at(-1));
    name.title = domain.at(-1);
    name.href = link(this.settings.nodes, [], { gpu_kind: this.kind.key, domain: `${this.kind.level}=${domain.join("/")}` });
    if (!this.named) name.tabIndex = -1;
    const head = make("p", "rack-head");
    head.append(name, make("span", whole ? "has-room" : "", `${free} free${whole ? `, ${counted(whole, "whole node")}` : ""}`));
    rack.append(head, this.nodes(nodes), ...(this.named ? [this.holders(nodes)] : []));
    return rack;
  }

  holders(nodes) {
    const cells = nodes.flatMap((node) => node.cells).filter((cell) => cell.workload !== undefined);
    const largest = [...grouped(cells, (cell) => cell.workload).values()].sort((a, b) => b.length - a.length);
    const list = make("ul", "rack-holders");
    for (const own of largest.slice(0, MOST_HOLDERS_NAMED)) {
      const { namespace, ref, owner } = this.workloads[own[0].workload];
      const [kind, name] = ref.split("/");
      const anchor = Object.assign(make("a", "", name), { href: link(this.settings.workloads, [namespace, kind, name]), title: `${namespace}/${ref}` });
      const item = make("li", this.classOf({ ...own[0], state: "requested" }));
      item.append(anchor, make("span", "", owner ?? namespace), make("b", "", own.length));
      list.append(item);
    }
    if (largest.length > MOST_HOLDERS_NAMED) list.append(make("li", "", `and ${largest.length - MOST_HOLDERS_NAMED} more`));
    return list;
  }

  nodes(nodes) {
    const blocks = make("div", "blocks");
    for (const node of nodes) {
      const block = make("a", "block");
      block.href = link(this.settings.nodes, [node.name]);
      block.ariaLabel = `${node.name}: ${node.cells.filter((cell) => cell.state === "free").length} of ${node.cells.length} free`;
      if (!this.named) block.tabIndex = -1; // Hundreds of stops would trap a keyboard; the nodes page lists the same.
      const row = make("span", "cells");
      for (const cell of node.cells) this.cells.set(row.appendChild(make("i", this.classOf(cell))), { node, cell });
      block.append(row, ...(this.named ? [make("span", "block-name", node.name)] : []));
      blocks.append(block);
    }
    return blocks;
  }
}

let drawnFor;

// A refresh brings a new toolbar, and keeps the old pictures until these are ready.
async function drawMaps() {
  const settings = document.querySelector("[data-map]")?.dataset;
  const holders = [...document.querySelectorAll("[data-kind]")];
  if (!settings || settings === drawnFor || !holders.length) return;
  drawnFor = settings;
  let map;
  try {
    map = await (await fetch(settings.map)).json();
  } catch {}
  if (!map?.kinds) return holders.forEach((holder) => holder.replaceChildren(make("p", "map-caption", map?.detail ?? "The map could not be loaded.")));

  const shown = map.kinds.filter((kind) => holders.some((holder) => holder.dataset.kind === kind.key));
  const { classOf, key } = colouring(settings.colour, shown, map.workloads);
  if (key) {
    const list = make("ul", "key");
    list.append(...key.map(([className, label]) => make("li", className, label)));
    document.querySelector("#map-key").replaceChildren(list);
  }
  for (const holder of holders) {
    const kind = shown.find((each) => each.key === holder.dataset.kind);
    if (kind) new KindDrawing(kind, map.workloads, settings, classOf).draw(holder);
  }
}

drawMaps();
document.addEventListener("htmx:afterSettle", drawMaps);
