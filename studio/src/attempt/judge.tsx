import { useFile } from '../data'
import { asText, plain } from '../format'
import { Badge, toneOf, Verdict } from '../parts/badges'
import { Card, Pre } from '../parts/layout'
import { Empty } from '../parts/states'
import type { Judgement } from '../types'
import type { Subject } from './subject'

type Input = { question: string; state: unknown }

const inputsOf = (text: string): Input[] => JSON.parse(text)

export function Judge({ evaluation, attempt, place }: Subject) {
  const inputs = useFile(place.run, attempt.files.judgeInput, inputsOf).data
  const answers = evaluation.answers?.filter((it) => it.attempts.includes(attempt.id)) ?? []
  if (attempt.judgements.length + answers.length === 0) return <Empty>No judge was asked.</Empty>

  // A call that failed has an input and no judgement, so they pair by question and not by place.
  const unused = [...(inputs ?? [])]
  const inputOf = ({ question }: Judgement) => {
    const at = unused.findIndex((input) => input.question === question)
    return at < 0 ? undefined : unused.splice(at, 1)[0]
  }
  return (
    <>
      {[...attempt.judgements.entries()].map(([at, it]) => (
        <Judged key={at} judgement={it} input={inputOf(it)} />
      ))}
      {answers.length > 0 && (
        <Card title="Questions">
          {answers.map(({ question, attempts, model, choice, text, error }) => (
            <div key={question + attempts.join()} className="inset stack">
              <p className="row">
                {plain(question)}
                {choice && <Badge tone="accent">{plain(choice)}</Badge>}
                <small className="actions">{plain(model)}</small>
              </p>
              {attempts.length > 1 && <small>{plain(attempts.join(' against '))}</small>}
              {(error ?? text) && <Pre>{error ?? text ?? ''}</Pre>}
            </div>
          ))}
        </Card>
      )}
    </>
  )
}

function Judged({ judgement, input }: { judgement: Judgement; input?: Input }) {
  const { question, verdict, score, threshold, model, resolvedModel, reason } = judgement
  const state = input?.state
  const parts: [string, unknown][] =
    typeof state === 'object' && state ? Object.entries(state) : [['state', state]]
  return (
    <Card title={question} aside={<Verdict word={verdict} />}>
      <p className="inset row">
        <span className={`gauge ${toneOf(verdict)}`} aria-hidden>
          <span style={{ width: `${score * 100}%` }} />
          <i style={{ left: `${threshold * 100}%` }} />
        </span>
        <strong>{score.toFixed(2)}</strong>
        <span className="dim">needs {threshold}</span>
        <small className="actions">{plain(resolvedModel ?? model)}</small>
      </p>
      {reason && (
        <div className="inset">
          <Pre>{reason}</Pre>
        </div>
      )}
      {input && (
        <details className="inset" open={verdict === 'fail'}>
          <summary className="row" data-row>
            What the judge was shown
          </summary>
          {parts.map(([name, value]) => (
            <div key={name} className="stack">
              <small>{plain(name)}</small>
              <Pre>{asText(value)}</Pre>
            </div>
          ))}
        </details>
      )}
    </Card>
  )
}
