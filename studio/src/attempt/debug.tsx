import { useDebugLog } from '../data'
import { Card, Pre } from '../parts/layout'
import { Loaded } from '../parts/states'
import type { Subject } from './subject'

export function Debug({ place, cell }: Subject) {
  const log = useDebugLog({ run: place.run, eval: place.slug, cell: cell.key, n: String(place.n) })
  return (
    <Loaded query={log}>
      {(text) => (
        <Card title="Debug log" aside="The lines of reeval run -v">
          <div className="inset whole">
            <Pre>{text}</Pre>
          </div>
        </Card>
      )}
    </Loaded>
  )
}
