// What the scripts read of Result and Sweep, and what they use of ECharts.

interface Result {
  seconds: number;
  events: { at: number; action: string }[];
  latency: Latency[];
  reachability: { at: number; reachable: number; pairs: number }[];
  lag: { at: number; records: Record<string, number> }[];
  trees: Tree[];
  nodes: { name: string; sentBytes: number; receivedBytes: number; upload?: Record<string, number> }[];
}

interface Sweep {
  keys: string[];
  points: SweepPoint[];
}

interface SweepPoint {
  channel: string;
  values: Record<string, unknown>;
  figures: Record<string, { min?: number; median?: number; max?: number }>;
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

interface Chart {
  setOption(option: object, replace: boolean): void;
  resize(): void;
}

declare const echarts: {
  init(element: HTMLElement, theme: null, options: object): Chart;
  getInstanceByDom(element: HTMLElement): Chart | undefined;
};
