// What the API answers. Times are seconds since 1970, and durations are seconds.

interface Page<T> {
  items: T[];
  next?: string | null;
}

type WaitReason =
  | { kind: "deferred_reply"; agent: string }
  | { kind: "effect" | "named"; name: string }
  | { kind: "retry"; attempts: number; error: string };

interface BusyAgent {
  id: string;
  handling: string | null;
  busy_for: number | null;
  waiting_for: string[];
  reasons: WaitReason[];
  queued: number;
  spawned: number;
}

interface Histogram {
  counts: number[];
}

interface TypeMetrics {
  agent_type: string;
  is_registered: boolean;
  residents: number;
  busy: number;
  queued: number;
  delivered: number;
  failed: number;
  queue_time: Histogram;
  handler_time: Histogram;
  commit_time: Histogram;
}

interface WorkerStatus {
  id: string;
  error: string | null;
  process: string;
  is_running: boolean;
  types: TypeMetrics[];
}

interface Overview {
  workers: WorkerStatus[];
  busy: BusyAgent[];
  partitions: { agent_type: string; is_durable: boolean; owners: (string | null)[] }[];
  time: number;
  now: number;
  bounds: number[];
  may_change: boolean;
  has_store: boolean;
}

interface AgentSummary {
  id: string;
  is_resident: boolean;
  busy: BusyAgent | null;
}

interface AgentDetails extends AgentSummary {
  worker: string | null;
  state: unknown;
  state_version: number | null;
  is_state_live: boolean;
}

interface Message {
  id: string;
  name: string;
  sender: string | null;
  recipient: string | null;
  topic: string | null;
  json: unknown;
}

interface Mail {
  message: Message | null;
  tries: number;
}

interface Reminder {
  id: string;
  due: number;
  every: number | null;
  message: Message | null;
}

interface DeadLetter {
  number: number;
  time: number | null;
  tries: number | null;
  reason: string;
  message: Message | null;
}

interface JournalEntry {
  message: string;
  kind: string;
  name: string | null;
  recipient: string | null;
  json: unknown;
  error: string | null;
}

interface RequestStep extends Omit<Message, "json"> {
  kind: "request" | "tell" | "left" | "effect" | "reply" | "failure";
  time: number;
  error: string | null;
}

interface RequestSummary {
  first: RequestStep;
  duration: number;
  steps: number;
  error: string | null;
  is_under_way: boolean;
}

interface Approval {
  id: string;
  agent: string;
  tool: string;
  arguments: unknown;
}

type Params = Record<string, string | number | boolean | null | undefined>;
type Child = Node | string | number | null | undefined | false | Child[];

/** What a screen is drawn from. */
interface View {
  /** Those in the address. */
  params: Record<string, string | undefined>;
  overview: Overview;
}
