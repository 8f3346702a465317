import { defineConfig } from 'reeval'

// The suite is offline unless an eval says otherwise.
export default defineConfig({ egress: 'deny-all' })
