export { createEditor } from "/static/comparison.js";

export const ICON_PATH = "M3 4h18v16H3zM12 4v16M6 8h.01M9 10h.01M6.5 13h.01M9 16h.01M6 17h.01M9 7h.01";
