// The sandboxes of one machine keep what every sandbox promises.
import { conforms } from './support/conformance.js'
import { needsNetwork } from './support/network.js'
import { needsDocker } from './support/project.js'

conforms('docker()', needsDocker)
conforms('local()', needsNetwork)
conforms('docker({ root: true })', needsDocker, { only: /^the guest's/ })
