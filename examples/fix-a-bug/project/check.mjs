import assert from 'node:assert/strict'
import { largest } from './largest.mjs'

assert.equal(largest([9, 10, 2]), 10)
