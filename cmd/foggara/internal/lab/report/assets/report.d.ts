// What report.js reads of result.go's Result, and what it uses of ECharts.

interface Result {
  seconds: number;
  events: { at: number; action: string }[];
  latency: Latency[];
  reachability: { at: number; reachable: number; pairs: number }[];
  lag: { at: number; records: Record<string, number> }[];
  trees: Tree[];
  nodes: { name: string; sentBytes: number; receivedBytes: number }[];
}

interface Latency {
  channel: string;
  p50Ms: number;
  maxMs: number;
  percentiles: number[];
  windows: { at: number; p50Ms: number; p99Ms: number }[];
}

interface Tree {
  writer: string;
  feeders: Record<string, string>;
}

type Point = (number | null)[];

interface Hover {
  seriesName: string;
  value: number[];
}

interface Branch {
  name: string;
  itemStyle: object;
  lineStyle?: object;
  children: Branch[];
}

declare const echarts: {
  init(element: HTMLElement, theme: null, options: object): { setOption(option: object): void; resize(): void };
};
