# shellcheck shell=bash
# Installing and building from a checkout, for launch/quickstart, tests/run and .ci/run. They set $root.
: "${root:?}"

build_packages=(gcc libc6-dev make cmake pkg-config libopenmpi-dev openmpi-bin libopenblas-dev libjansson-dev
  zlib1g-dev libxxhash-dev libzip-dev libpng-dev libjpeg-dev libsndfile1-dev libmpg123-dev libsoxr-dev
  libprotobuf-c-dev protobuf-c-compiler libcmocka-dev)
python_packages=(python3-venv python3-numpy python3-scipy)

say() { echo "==> $*" >&2; }

can_be_root() {
  ((EUID == 0)) || sudo -n true 2>/dev/null || { command -v sudo >/dev/null && [[ -t 0 ]] && sudo -v; }
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing. Returns 1 if some are, and root is not to be had.
install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Missing, and to be installed with apt-get as root: ${missing[*]}"
  command -v apt-get >/dev/null && can_be_root || return 1
  as_root apt-get update -qq || say "Some package lists could not be updated."
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    exit
}

# Without root, the compiler and the libraries come from conda-forge into build-env/.
enter_conda() {
  local tool prefix=$root/build-env
  if [[ ! -x $prefix/bin/mpirun ]]; then
    tool=$(type -P micromamba mamba conda | head -n 1) || true
    if [[ -z $tool ]]; then
      say "That takes root. Ask for those packages, or put micromamba, mamba or conda on PATH and run this again."
      exit 1
    fi
    say "Root is not to be had, so ${tool##*/} will install environment.yml into $prefix instead."
    "$tool" env create --yes --quiet --prefix "$prefix" --file "$root/environment.yml"
  fi
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix
}

# Whether the build would find all that it requires, be it from packages or from a site's modules.
has_build_tools() {
  local libraries
  libraries=$(sed -nE 's/^pkg_check_modules\(.* REQUIRED IMPORTED_TARGET (.*)\)$/\1/p' "$root/cmake/Dependencies.cmake")
  # shellcheck disable=SC2086 # a word for each library
  hash cc make cmake mpicc mpirun pkg-config 2>/dev/null && pkg-config --exists cmocka $libraries
}

install_build_tools() { has_build_tools || install_packages "${build_packages[@]}" || enter_conda; }

# Exports FASHION, the folder of Fashion-MNIST. Without root its package is unpacked into build-data/.
find_fashion() {
  local folder=usr/share/datasets/fashion-mnist unpacked=$root/build-data
  export FASHION=${FASHION:-/$folder}
  [[ -d $FASHION ]] && return
  if [[ ! -d $unpacked/$folder ]] && install_packages dataset-fashion-mnist; then
    FASHION=/$folder
    return
  fi
  FASHION=$unpacked/$folder
  [[ -d $FASHION ]] && return
  say "Root is not to be had, so the package will be unpacked into $unpacked instead."
  mkdir -p "$unpacked/lists/partial"
  local own=(-qq -o "Dir::State::Lists=$unpacked/lists" -o "Dir::Cache=$unpacked" -o APT::Sandbox::User="$(id -un)")
  apt-get "${own[@]}" update 2>/dev/null || say "Some package lists could not be fetched."
  (cd "$unpacked" && apt-get "${own[@]}" download dataset-fashion-mnist && dpkg -x dataset-fashion-mnist_*.deb .)
}

# This host's GPUs, a line each, as CMake numbers their architectures.
list_gpus() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } | sed -nE 's/^([0-9]+)\.([0-9])$/\1\2/p'
}

# configure FOLDER [CMAKE_OPTION ...], with code for this host's GPUs alone, which compiles soonest.
configure() {
  local folder=$1 gpus
  shift
  gpus=$(list_gpus | sort -u | paste -sd ';')
  if [[ -n $gpus ]]; then
    command -v g++ >/dev/null || install_packages g++ || true # for nvcc; without it, CMake names the cause
    set -- -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-$gpus}" "$@"
  fi
  say "Building in $folder"
  cmake -S "$root" -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF "$@"
}

# cached FOLDER NAME: an entry of CMake's cache.
cached() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"; }

# compile FOLDER TARGET
compile() { cmake --build "$1" --target "$2" --parallel "$(nproc)"; }

# Makes build-python/, which also sees the system's packages, PyTorch among them.
create_python() {
  local python=/usr/bin/python3
  install_packages "${python_packages[@]}" || {
    enter_conda
    python=python3
  }
  [[ -x $root/build-python/bin/pip ]] || "$python" -m venv --system-site-packages "$root/build-python"
}

# install_python REQUIREMENTS
install_python() {
  create_python
  say "Installing what is missing of ${1#"$root"/} into $root/build-python"
  "$root/build-python/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
}
