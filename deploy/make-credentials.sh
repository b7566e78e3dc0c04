#!/usr/bin/env bash
# Makes a private authority, one certificate for all the given names, and three tokens. The authority's
# key could make more certificates, so it never touches the disk.
set -euo pipefail

if [[ $# -lt 2 || $1 == -* ]]; then
  echo "Usage: $0 NEW_FOLDER HOST_OR_IP..." >&2
  exit 2
fi
folder=$1
shift

# Probes and forwarded ports dial localhost.
names=DNS:localhost
for name; do
  if [[ $name =~ ^[0-9.]+$ || $name == *:* ]]; then names+=,IP:$name; else names+=,DNS:$name; fi
done

umask 077
mkdir "$folder"
cd "$folder"

new_key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256; }
authority=$(new_key)
new_key >tls.key
openssl req -x509 -key <(echo "$authority") -days 3650 -subj '/CN=Swarmflow authority' -out ca.crt
openssl x509 -req -in <(openssl req -new -key tls.key -subj /CN=swarmflow) -CA ca.crt -CAkey <(echo "$authority") \
  -set_serial "0x$(openssl rand -hex 16)" -days 365 -out tls.crt \
  -extfile <(printf '%s\n' "subjectAltName=$names" basicConstraints=critical,CA:FALSE extendedKeyUsage=serverAuth,clientAuth)

for holder in server worker operator; do openssl rand -hex 32 >"$holder.token"; done
digest() { tr -d '\n' <"$1.token" | sha256sum | cut -d' ' -f1; }
cat >tokens.json <<END
{"tokens": [
  {"name": "server", "sha256": "$(digest server)", "rights": {"*": "admin"}},
  {"name": "worker", "sha256": "$(digest worker)", "rights": {"default": "write"}},
  {"name": "operator", "sha256": "$(digest operator)", "rights": {"*": "admin"}}
]}
END
