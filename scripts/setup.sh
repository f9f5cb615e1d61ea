#!/usr/bin/env bash
# Installs what is missing for one purpose, and touches neither apt nor the network if nothing is.
#   scripts/setup.sh build|python|test|lint|large|bench|emulated|sanitizers|ray|packages|windows|wine|tensorflow
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${VENV:-.venv}

system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt. If a step fails, install its versions of: $*" >&2
    return
  fi
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) == ?i* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || echo "Going on with the package lists that are there." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Installs scripts/requirements/$1.txt, and keeps a copy of it as the record.
python_packages() {
  local list=scripts/requirements/$1.txt record=$venv/installed-$1.txt
  cmp -s "$list" "$record" && return
  system_packages python3-venv ca-certificates
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  echo "Installing $list in $venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$list"
  cp "$list" "$record"
}

has_library() { [[ $(PATH=$PATH:/sbin ldconfig -p 2>/dev/null) == *"$1"* ]]; }

# Kiln finds NVRTC in the project's .venv as it does in a toolkit.
nvrtc() {
  has_library libnvrtc.so.12 || has_library libnvrtc.so.13 ||
    compgen -G '/usr/local/cuda*/lib64/libnvrtc.so.1[23]' >/dev/null || python_packages nvrtc
}

case ${1:-} in
  build)
    system_packages g++ cmake ninja-build ccache python3 flatbuffers-compiler libflatbuffers-dev libprotozero-dev \
      libhwy-dev libxxhash-dev libfmt-dev libcli11-dev nlohmann-json3-dev zlib1g-dev libjpeg-dev \
      libpng-dev libstb-dev libgtest-dev libgmock-dev
    if has_library libcuda.so.1; then nvrtc; fi
    ;;
  python)
    system_packages python3-dev
    python_packages python
    ;;
  test)
    python_packages test
    nvrtc
    ;;
  lint)
    system_packages clang-format-19 clang-tidy-19
    python_packages test
    python_packages lint
    ;;
  large)
    system_packages libopencv-imgcodecs-dev chromium dataset-fashion-mnist time
    python_packages test
    python_packages large
    ;;
  bench)
    scripts/setup.sh large
    python_packages bench
    ;;
  emulated)
    system_packages qemu-user g++-aarch64-linux-gnu googletest
    ;;
  sanitizers)
    system_packages clang-19 libclang-rt-19-dev llvm-19
    ;;
  ray)
    python_packages test
    python_packages ray
    ;;
  packages)
    system_packages dpkg-dev file git pkg-config
    python_packages packages
    ;;
  windows)
    scripts/setup.sh build
    system_packages g++-mingw-w64-x86-64-posix libz-mingw-w64-dev llvm-19
    ;;
  wine)
    system_packages wine wine64 clang-19 lld-19
    ;;
  tensorflow)
    python_packages tensorflow
    ;;
  *)
    echo "usage: $0 build|python|test|lint|large|bench|emulated|sanitizers|ray|packages|windows|wine|tensorflow" >&2
    exit 2
    ;;
esac
