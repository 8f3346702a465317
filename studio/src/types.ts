// All generated from the Rust types.
export type * from '../../sdk/generated/egress'
export type * from '../../sdk/generated/record'
export type * from '../../sdk/generated/run'
export type * from '../../sdk/generated/studio'
export type { TranscriptEvent } from '../../sdk/generated/transcript'
