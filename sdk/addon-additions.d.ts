export {}

declare module '../index.js' {
  export function hostMatches(pattern: string, host: string, port: number): boolean
  export function redact(text: string): string
}
