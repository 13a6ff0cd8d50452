export { createEditor } from "/static/comparison.js";

export const ICON_PATH = "M3 14h7v7H3zM3 10V3h18v18h-7M12 12l5-5M13 7h4v4";
