// What the server sends, and what the page's parts give each other.

export type Point = [number, number];
export type Box = [number, number, number, number];
export type Click = [x: number, y: number, isOnObject: boolean];

export interface Shape {
  label: string;
  box: Box;
  polygons?: number[][];
  proposed?: boolean;
}

export interface Label {
  state: "done" | "draft" | "skipped" | "unusable";
  label?: string;
  shapes?: Shape[];
}

export interface Picture {
  row: number;
  name: string;
  size: Point;
  label: Label | null;
  /** The likeliest classes, in order. */
  choices: string[];
  /** Whether it scores the model, and so gets no proposal. */
  scores: boolean;
}

export interface Screen {
  stage: "teach" | "validate" | "draft" | "copies" | "skipped" | "review" | "finding" | "end";
  revision: number;
  pictures: Picture[];
  ahead: number[];
  finding?: { key: string; question: string; box: Box | null };
}

export interface Status {
  task: "classify" | "detect" | "instance";
  folder: string;
  total: number;
  done: number;
  described: number;
  skipped: number;
  copies: number;
  findings: number;
  classes: { name: string; count: number; wanted: boolean }[];
  metric: string;
  curve: { labels: number; score: number; low: number; high: number; judged: number }[];
  advice: string;
  outlines: boolean;
  hasModel: boolean;
  notes: string[];
  command: string;
}

/** Something to do, by its first `keys` or by a button. One without a `title` has no button. */
export interface Command {
  keys: string[];
  title?: string;
  run(event?: KeyboardEvent): unknown;
}

export interface View {
  title: string;
  hint: string;
  element: Element;
  commands: Command[];
  /** Give a class to what is selected or, with `many`, to a run of pictures. */
  assign?(name: string, many: boolean): void;
  currentClass?(): string | undefined;
}

/** What a view can ask of the page. */
export interface Page {
  status: Status;
  save(labels: Record<number, Label>): void;
  settle(key: string, accepts: boolean): void;
  advance(): void;
  open(stage: "review" | "copies" | "skipped"): void;
  edit(picture: Picture): void;
  colour(name: string): string;
  say(message: string): void;
  refresh(): void;
}
