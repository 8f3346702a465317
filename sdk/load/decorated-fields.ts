// Babel's legacy decorators leave a decorated field for its class-properties plugin to finish, and
// jiti does not ship that plugin. This does that one step of it.

interface Node {
  type: string
  name?: string
  callee?: Node
  arguments?: Node[]
}

interface FieldPath {
  node: { key: Node; computed: boolean; value?: Node }
  scope: { generateUidIdentifier(name: string): Node }
  replaceWith(node: object): void
}

function finishField(path: FieldPath, file: { addHelper(name: string): Node }): void {
  const { key, computed, value } = path.node
  if (!value?.callee?.name?.includes('initializerWarningHelper')) return
  const name =
    key.type === 'Identifier' && !computed ? { type: 'StringLiteral', value: key.name } : key
  const [descriptor] = value.arguments ?? []
  // A private field runs the definition in the field's place, and adds no visible property.
  path.replaceWith({
    type: 'ClassPrivateProperty',
    static: false,
    key: { type: 'PrivateName', id: path.scope.generateUidIdentifier('decorated') },
    value: {
      type: 'CallExpression',
      callee: file.addHelper('initializerDefineProperty'),
      arguments: [{ type: 'ThisExpression' }, name, descriptor, { type: 'ThisExpression' }],
    },
  })
}

export const decoratedFields = { visitor: { ClassProperty: { exit: finishField } } }
