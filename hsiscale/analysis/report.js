for (const viewer of document.querySelectorAll(".viewer")) {
  const slider = viewer.querySelector("input[type=range]");
  const map = viewer.querySelector(".map");
  const show = () => viewer.style.setProperty("--split", `${slider.value}%`);
  const follow = (event) => {
    if (!event.buttons) return;
    const box = map.getBoundingClientRect();
    slider.value = (100 * (event.clientX - box.left)) / box.width;
    show();
  };
  slider.addEventListener("input", show);
  map.addEventListener("pointerdown", follow);
  map.addEventListener("pointermove", follow);
  show();
}
