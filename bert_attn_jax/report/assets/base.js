"use strict";

/** What the page was built with under this name. */
function pageData(name) {
  return JSON.parse(document.getElementById(`data-${name}`).textContent);
}

/** A new element. Children that are strings become text, never markup. */
function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svgElement(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

// In a notebook's frame, a link to "#part" would load the notebook itself.
document.addEventListener("click", (event) => {
  const link = event.target.closest?.('a[href^="#"]');
  if (!link || location.href !== "about:srcdoc") return;
  event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1))?.scrollIntoView();
});

// From there, the files beside the page are out of reach too.
if (location.href === "about:srcdoc") document.documentElement.classList.add("in-notebook");
