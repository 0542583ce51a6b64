import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.nodeBuiltin },
    rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error", "no-shadow": "error" },
  },
  {
    // The testnet report's script runs in a browser, and is checked from here.
    files: ["**/assets/report.js"],
    languageOptions: { sourceType: "script", globals: { ...globals.browser, echarts: "readonly" } },
  },
];
