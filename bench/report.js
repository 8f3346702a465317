// What the benchmark prints: each row as it is measured, and a table for the docs at the end.
import { figure } from './figures.js'

export function lines({ row, rounds, results, verdicts }) {
  const width = Math.max(...results.map(({ name }) => name.length))
  const contenders = results.map(({ name, median, least, most }, index) => {
    const spread = `(${figure(least)} to ${figure(most)})`.padEnd(20)
    const ratio = index === 0 ? '' : `${figure(median / results[0].median)}× the first`
    return `  ${name.padEnd(width)} ${`${figure(median)} ${row.unit}`.padStart(12)} ${spread} ${ratio}`
  })
  const goals = verdicts.map(
    ({ goal, isMet, result }) =>
      `  ${isMet ? 'met' : 'MISSED'}: ${goal}${result ? ` (${result})` : ''}`,
  )
  const all = [`${row.name} [median of ${rounds}]`, ...contenders, ...goals]
  return all.map((line) => line.trimEnd()).join('\n')
}

const cells = (texts) => `| ${texts.map((text) => text.replaceAll('|', '\\|')).join(' | ')} |`

/** In Markdown. Contenders whose names begin with "reeval" are ours, as is the first. */
export function table(measured) {
  const body = measured.map(({ row, results, verdicts }) => {
    const isOurs = (result) => result === results[0] || result.name.startsWith('reeval')
    const list = (some, isNamed) =>
      some
        .map(({ name, median }) => `${isNamed ? `${name}: ` : ''}${figure(median)} ${row.unit}`)
        .join('<br>')
    const ours = results.filter(isOurs)
    const others = results.filter((result) => !isOurs(result))
    const met = ({ isMet, result }) => [isMet ? 'Yes' : 'No', result].filter(Boolean).join(', ')
    return cells([
      row.name,
      list(ours, ours.length > 1),
      list(others, true),
      verdicts.map(({ goal }) => goal).join('<br>'),
      verdicts.map(met).join('<br>'),
    ])
  })
  return ['| Work | reeval | Beside | Goal | Met |', '|---|---|---|---|---|', ...body].join('\n')
}
