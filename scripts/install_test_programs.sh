#!/usr/bin/env bash
# Install the programs and the model that the tests marked `external` require, unless they are present.
set -euo pipefail
cd "$(dirname "$0")/.."

install_debian_packages() {
  local packages=() sudo
  command -v chromium >/dev/null || command -v chromium-browser >/dev/null || packages+=(chromium)
  command -v java >/dev/null || packages+=(default-jre-headless)
  ((${#packages[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "apt-get was not found. Install the equivalents of these Debian packages: ${packages[*]}" >&2
    exit 1
  fi
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
}

install_llama_server() {
  local installer
  if [ -x .tools/llama/bin/llama-server ] || command -v llama-server >/dev/null; then return 0; fi
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "micromamba was not found. Install it, mamba or conda, or put llama.cpp's llama-server on PATH." >&2
    exit 1
  fi
  "$installer" create --quiet --yes --prefix "$PWD/.tools/llama" --override-channels --channel conda-forge \
    'llama.cpp=*=cpu*'
}

install_debian_packages
install_llama_server
mkdir -p .tools
# The HTTP client passes this timeout to epoll, which overflows on an inherited value above 24 days.
export HF_HUB_ETAG_TIMEOUT=86400
[ -f .tools/test-model.gguf ] || .venv/bin/python scripts/make_test_gguf.py .tools/test-model.gguf
