// Loaded into reeval's process, to leave its peak resident bytes in the file BENCH_PEAK.
const file = process.env.BENCH_PEAK
delete process.env.NODE_OPTIONS
process.on('exit', () => {
  // The kernel's `maxRSS` would start from the size of the benchmark, which this was forked from.
  const fs = require('node:fs')
  const [, kibibytes] = fs.readFileSync('/proc/self/status', 'utf8').match(/VmHWM:\s*(\d+)/)
  fs.writeFileSync(file, String(kibibytes * 1024))
})
