"use strict";
// A figure's SVG is in the page once, as its image.

for (const link of document.querySelectorAll("a[data-shown]")) {
  link.href = link.closest("figure").querySelector("img").src;
  link.hidden = false;
}
