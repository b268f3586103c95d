// A slider that moves all the films beside it. Playing stops at the last frame.

function startPlayer(player) {
  const [button, slider, label] = player.querySelector(".controls").children;
  const steps = player.dataset.steps.split(",").map(Number);
  let timer = null;

  function show(moment) {
    slider.value = moment;
    label.value = `update ${steps[moment].toLocaleString("en")}`;
    for (const frames of player.querySelectorAll(".frames"))
      [...frames.children].forEach((frame, index) => (frame.hidden = index !== moment));
  }
  function play() {
    timer = setInterval(advance, 120);
    button.textContent = "Pause";
  }
  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  }
  function advance() {
    show((slider.valueAsNumber + 1) % steps.length);
    if (slider.value === slider.max) pause();
  }
  button.onclick = () => (timer ? pause() : play());
  slider.oninput = () => {
    pause();
    show(slider.valueAsNumber);
  };
  show(slider.valueAsNumber);
}
