// Loading Plotly and drawing with it is most of what the tests cost. Unless a test asks for it, a
// stand-in keeps what the site's own code hands over, where Plotly would keep it.
(() => {
  let real;
  const standIn = {
    newPlot: async (element, data, layout) => Object.assign(element, { data, layout, on() {} }),
    purge: (element) => real.purge(element),
  };
  Object.defineProperty(window, "Plotly", {
    get: () => (window.usesPlotly ? real : standIn),
    set: (loaded) => (real = loaded),
  });
  addEventListener("DOMContentLoaded", () => {
    const { load } = window;
    window.load = async (path) => (path !== "plotly.min.js" || window.usesPlotly) && load(path);
  });
})();
