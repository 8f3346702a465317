// What the scripts ask of the Rust toolchain.
import { capture, fail, spawn } from './shell.js'

/**
 * This machine's target. napi always names one, so the other cargo commands do too: they then
 * share its compiled dependencies.
 */
export function hostTarget() {
  const { stdout } = spawn('rustc', ['-vV'])
  return (
    stdout?.match(/^host: (\S+)/m)?.[1] ??
    fail('building reeval from source needs Rust 1.95 or later and a C compiler: see rustup.rs')
  )
}

export function targetDir() {
  return JSON.parse(capture('cargo', ['metadata', '--no-deps', '--format-version=1']))
    .target_directory
}
