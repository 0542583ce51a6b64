import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.nodeBuiltin },
    rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error", "no-shadow": "error" },
  },
  {
    // The testnet report's scripts run in a browser, and are checked from here.
    files: ["**/assets/{charts,run,sweep}.js"],
    languageOptions: { sourceType: "script", globals: { ...globals.browser, echarts: "readonly" } },
  },
];
