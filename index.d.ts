export interface Launch {
  binDir: string
  nodeVersion: string
}

export interface Message {
  json: string
  bytes?: Buffer
}

export declare function attemptCall(attempt: number, message: Message): Promise<Message>

export declare function attemptNote(attempt: number, json: string): void

export declare function durationMs(json: string): number | null

export declare function harnessId(json: string): string | null

export declare function main(argv: Array<string>, launch: Launch, host: (arg: Message) => Promise<Message>): Promise<number>

export declare function print(attempt: number | undefined | null, text: string): void

export declare function setRunning(attempt: number): void
