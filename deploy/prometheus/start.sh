#!/bin/sh
# Prometheus reads no environment variables, so this writes them into its configuration.
set -eu
: "${ESTIMAND_READ_KEY:?Set it in .env}"
folder=$(mktemp -d)
printf %s "$ESTIMAND_READ_KEY" >"$folder/estimand.key"
sed -e "s/MONITORED_SERVICE/$MONITORED_SERVICE/" -e "s/MONITORED_MODELS/$MONITORED_MODELS/" \
  "$(dirname "$0")/prometheus.yml" >"$folder/prometheus.yml"
exec prometheus --config.file="$folder/prometheus.yml" "$@"
