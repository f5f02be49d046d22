// What the Rust modules beside this directory hand to the page. Sizes are bytes, times are nanoseconds since the trace
// began, null is "not measured", and a `process` is an index into `Page.processes`.

interface Page {
  summary: Summary;
  findings: Finding[];
  holders: { answers: Answer[]; none: string };
  ranks: { sentences: string[]; isByRank: boolean; differ: boolean; rows: Rank[]; omitted: number };
  /** Only the page of many recordings has these, and it has none of the next three. */
  hosts: Host[];
  tree: Point[];
  marks: { shown: Mark[]; omitted: number };
  processes: Process[];
  sites: { rows: Site[]; moments: number[]; checkpoints: (number | null)[]; merged: number };
  stacks: { frames: Frame[]; nodes: [caller: number | null, frame: number][] };
}

type Span = [from: number, to: number];

interface Summary {
  command: string;
  /** Their names, if each has sites of its own. */
  recordings: string[];
  /** That of the job's size: the end or, once all of it has exited, when it was largest. */
  moment: number;
  traced: string;
  verdict: string;
  outlook: string;
  devices: string[];
  warnings: string[];
  caveats: string[];
  about: string[];
  duration: number;
  processCount: number;
  unlisted: number;
  kinds: string[];
  sizeBounds: number[];
  lifetimeBounds: number[];
}

interface Finding {
  title: string;
  severity: 'problem' | 'note';
  summary: string;
  evidence: string[];
  advice: string[];
  doubt: string | null;
  who: string;
  pids: number[];
  processes: number[];
  during: Span;
  grows: boolean;
  stack: Stack | null;
  related: [part: string, stack: Stack][];
  focus: [metric: string, stack: Stack] | null;
  /** What to search the holders for, if the object graph has evidence. */
  holder: string | null;
  isInspected: boolean;
}

/** Of some processes that are alike. */
interface Answer {
  heading: string;
  processes: number[];
  bytes: number;
  exact: boolean;
  unreachable: string[];
  /** Each is followed by those inside it. */
  holders: HolderRow[];
  types: TypeRow[];
}

interface HolderRow {
  path: string;
  depth: number;
  what: string;
  details: string;
  bytes: number;
  /** With the shared memory that is counted here. */
  counted: number;
  shared: number;
  exact: boolean;
  growth: number | null;
}

interface TypeRow {
  name: string;
  count: number;
  bytes: number;
  growth: number | null;
}

interface Rank {
  number: number | null;
  name: string | null;
  host: string | null;
  pid: number;
  process: number | null;
  processes: number;
  size: number | null;
  growth: number | null;
  differs: boolean;
  oddity: string;
  timeline: [time: number, size: number][];
}

interface Host {
  name: string;
  ranks: string | null;
  modes: string;
  started: number | null;
  pss: number | null;
  growth: number | null;
  limit: string | null;
  room: number | null;
  timeLeft: number | null;
}

interface Point {
  time: number;
  processes: number;
  surveyed: number;
  surveyedAt: number | null;
  kinds: (number | null)[];
  /** Their sum, changed since the surveys by as much as RSS. */
  carried: number | null;
  swap: number | null;
  rss: number | null;
  live: number | null;
  allocations: number | null;
  heapTop: number | null;
  pssExact: boolean;
  callsExact: boolean;
  heapTopExact: boolean;
}

interface Mark {
  time: number;
  kind: 'fork' | 'exit' | 'oom';
  text: string;
  process: number | null;
  parent: number | null;
}

interface Process {
  pid: number;
  rank: string | null;
  command: string;
  allocators: string | null;
  heaps: string[];
  depth: number;
  started: number;
  ended: number | null;
  /** For one that has exited, its last reading before it began to free its memory. */
  lastAtWork: number | null;
  exit: string | null;
  oomKilled: boolean;
  coverage: number;
  peak: number | null;
  growth: number | null;
  timeline: Point[];
  maps: HeapMap[];
}

type Family = 'allocation' | 'heap-growth' | 'faults' | 'cow' | 'device';

interface Figures {
  exact: boolean;
  count: number;
  allocated: number;
  blocks: number;
  live: number;
  peak: number;
}

interface Site extends Figures {
  process: number | null;
  owners?: string;
  recording?: number;
  stack: Stack;
  family: Family;
  source: string;
  importing: boolean;
  uncounted: boolean;
  unknown: number;
  sizes: number[];
  lifetimes: number[];
  /**
   * Five numbers for each moment at which it had changed: the moment's index, count, allocated, blocks and live.
   * They arrive as text, with commas between them.
   */
  levels: string | number[];
}

interface Stack {
  node: number;
  lead: number;
}

interface Frame {
  name: string;
  place: string;
  label: string;
  kind: 'user' | 'python' | 'native' | 'cut';
}

interface HeapMap {
  time: number;
  arenas: Arena[];
  pinsBySize: Pins<string>[];
  pinsByStack: Pins<Stack>[];
  mapped: Mapped[];
  copies: Copies[];
}

interface Arena {
  main: boolean;
  bytes: number;
  inUse: number;
  residentFree: number;
  pinned: number;
  /** Three bytes a cell, in base64: 255ths in use, 255ths free and resident, and the number of pins. */
  cells: string;
}

interface Pins<Of> {
  of: Of;
  blocks: number;
  bytes: number;
  pinned: number;
}

interface Mapped {
  name: string;
  sharedMemory: boolean;
  count: number;
  bytes: number;
  resident: number;
  stack: Stack | null;
}

interface Copies {
  originalPid: number;
  blocks: number;
  bytes: number;
  stack: Stack | null;
}
