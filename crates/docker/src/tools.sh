# Runs as root in a `from` image, after Node has been copied in.
set -e
for tool in npm npx; do
  program=/usr/local/lib/node_modules/npm/bin/$tool-cli.js
  if [ -e $program ] && ! command -v $tool >/dev/null; then ln -s $program /usr/local/bin/$tool; fi
done
missing=
for tool in bash:bash curl:curl git:git ps:procps update-ca-certificates:ca-certificates; do
  command -v "${tool%:*}" >/dev/null || missing="$missing ${tool#*:}"
done
node --version >/dev/null 2>&1 || missing="$missing libstdc++6 libatomic1"
if [ -n "$missing" ]; then
  if ! command -v apt-get >/dev/null; then
    echo '`from` takes a Debian or Ubuntu image. Use `image` to run this one as it is.' >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
  rm -rf /var/lib/apt/lists/*
fi
node --version
