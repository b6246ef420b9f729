"use strict";

// What is cut off says so, and can be scrolled by keyboard. The rest is no tab stop.
const overflowWatcher = new ResizeObserver((entries) =>
  requestAnimationFrame(() => {
    for (const { target } of entries) {
      const sideways = target.scrollWidth > target.clientWidth + 1;
      target.classList.toggle("overflows", sideways);
      target.tabIndex = sideways || target.scrollHeight > target.clientHeight + 1 ? 0 : -1;
    }
  }),
);
document.querySelectorAll(".scroll").forEach((node) => overflowWatcher.observe(node));
