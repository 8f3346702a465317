# An ACP agent so light that hundreds fit on one machine. The prompt "<pace> <calls>" has it make that
# many model calls on one connection, report each piece of text, and report a tool call after each.
history=$(head -c 150000 /dev/urandom | base64 -w0)
echo "{\"model\":\"m\",\"stream\":true,\"tools\":[{\"name\":\"bash\"}],\"messages\":[{\"role\":\"user\",\"content\":\"$history\"}]}" >/tmp/request
output=$(head -c 2000 /dev/urandom | od -An -vtx1 | tr -d ' \n')
unset history

update='{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate"'
text="$update:\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"\\1\"}}}}"
tool="$update:\"tool_call\",\"toolCallId\":\"\\1\",\"title\":\"make\",\"kind\":\"execute\",\"status\":\"completed\",\"rawInput\":{\"command\":\"make\"},\"content\":[{\"type\":\"content\",\"content\":{\"type\":\"text\",\"text\":\"$output\"}}]}}}"

while read -r line; do
  [[ $line =~ \"id\":([^,}]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":1,"agentCapabilities":{}}' ;;
    *session/new*) result='{"sessionId":"s"}' ;;
    *session/prompt*)
      [[ $line =~ \"text\":\"([a-z]+)\ ([0-9]+) ]]
      curl -sSN --fail --http1.1 -H "x-api-key: $MODEL_KEY" -H content-type:application/json -H expect: \
        --data-binary @/tmp/request "https://model.test/v1/messages?${BASH_REMATCH[1]}=[1-${BASH_REMATCH[2]}]" |
        LC_ALL=C stdbuf -oL sed -nE "s|^data: .*\"text_delta\",\"text\":\"([^\"]*)\".*|$text|p; s|^data: \{\"type\":\"message_stop\",\"id\":\"([^\"]*)\".*|$tool|p"
      result='{"stopReason":"end_turn"}'
      ;;
    *) result='{}' ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
