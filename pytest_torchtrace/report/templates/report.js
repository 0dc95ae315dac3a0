"use strict";
const byId = (id) => document.getElementById(id);
const tests = [...document.querySelectorAll(".test")];

byId("theme").hidden = false;
byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
});

function unpack(noscript) {
  if (noscript) noscript.outerHTML = noscript.textContent;
}

// A diff that several tests share is in the file once, and is copied to a test when that is opened.
function fill(parent) {
  unpack(parent.querySelector("noscript"));
  for (const link of parent.querySelectorAll("[data-diff]")) {
    const id = link.dataset.diff;
    if (!byId(id)) unpack([...document.querySelectorAll("noscript")].find((it) => it.textContent.includes(`id="${id}"`)));
    const copy = byId(id).cloneNode(true);
    copy.removeAttribute("id");
    link.replaceWith(copy);
  }
}
document.addEventListener("toggle", (event) => event.target.open && fill(event.target), true);
document.querySelectorAll("main > .card, .test[open]").forEach(fill);

let texts;
function filter() {
  texts ??= tests.map((test) => `${test.querySelector(".name").textContent} ${test.dataset.causes ?? ""}`.toLowerCase());
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const status = byId("status").value;
  let shown = 0;
  tests.forEach((test, index) => {
    test.hidden = !((!status || test.dataset.status === status) && words.every((word) => texts[index].includes(word)));
    shown += !test.hidden;
  });
  byId("shown").textContent = shown === tests.length ? "" : `${shown} of ${tests.length}`;
}
if (byId("filters")) {
  byId("filters").hidden = false;
  byId("filters").addEventListener("input", filter);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
}

function reveal(hash) {
  const test = byId(hash.slice(1));
  if (!tests.includes(test)) return;
  if (test.hidden) {
    byId("filters").reset();
    filter();
  }
  test.open = true;
  test.scrollIntoView();
}
document.addEventListener("click", (event) => event.target.hash && reveal(event.target.hash));
addEventListener("hashchange", () => reveal(location.hash));
if (location.hash) reveal(location.hash);
