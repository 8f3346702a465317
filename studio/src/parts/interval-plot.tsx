// A difference in pass rate with its interval, on a scale from −100 to 100 points.
import type { ReactNode } from 'react'
import { points, range, signed } from '../format'
import type { Interval } from '../types'
import type { Tone } from './badges'

const x = (difference: number): string => `${50 + 50 * Math.max(-1, Math.min(1, difference))}%`
const TICKS = [-1, -0.5, 0, 0.5, 1]

type Props = { value: number; interval: Interval; tone: Tone; floor?: number | null }

export function IntervalPlot({ value, interval, tone, floor }: Props) {
  const label = `${signed(value)} points ${range(interval)}`
  return (
    <svg className={`interval ${tone}`} role="img" aria-label={label}>
      {TICKS.map((tick) => (
        <line key={tick} className={tick ? 'grid' : 'zero'} x1={x(tick)} x2={x(tick)} y2="100%" />
      ))}
      <line className="span" x1={x(interval.lo)} x2={x(interval.hi)} y1="50%" y2="50%" />
      {typeof floor === 'number' && (
        <line className="floor" x1={x(floor)} x2={x(floor)} y1="12%" y2="88%">
          <title>{`minLift: ${points(floor)} points`}</title>
        </line>
      )}
      <circle cx={x(value)} cy="50%" r={5} />
    </svg>
  )
}

type ForestProps = { sides: [string, string]; verdict: string; children: ReactNode }

/** A table whose rows each have a name, two rates, a plot, a difference and a verdict. */
export const Forest = ({ sides, verdict, children }: ForestProps) => (
  <div className="scroller">
    <table className="forest">
      <thead>
        <tr>
          <th>Eval</th>
          <th className="figure">{sides[0]}</th>
          <th className="figure">{sides[1]}</th>
          <th className="plot">
            <svg className="interval axis" aria-hidden="true">
              {TICKS.map((tick) => (
                <text key={tick} x={x(tick)} y={13} textAnchor="middle">
                  {signed(tick)}
                </text>
              ))}
            </svg>
          </th>
          <th>Points (95%)</th>
          <th>{verdict}</th>
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  </div>
)

export const Difference = ({ value, interval }: { value: number; interval: Interval }) => (
  <span className="nowrap">
    <strong>{signed(value)}</strong> <span className="dim">{range(interval)}</span>
  </span>
)
