// Each run has its own likely baseline, which the server finds.

document.querySelector("[name=run]")?.addEventListener("change", ({ target }) => {
  location.replace(`/compare?run=${target.value}`);
});
