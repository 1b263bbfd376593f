#!/bin/sh
# Builds an environment .venv-peer-NAME for each tool that rollreg is compared with, or for those
# that are named. One is kept for as long as its list of packages stays the same.
# LeRobot and torchcodec use the environment that tests/environments.sh builds.
set -eu
cd "$(dirname "$0")/../.."

# Grain and Lance leave decoding to their user, so they get the fastest libraries that we know.
images="simplejpeg==1.9.0 opencv-python-headless==5.1.0.95"

for name in ${*:-grain lance cpprb torchrl}; do
    case $name in
        grain) packages="grain==0.2.18 array-record==0.8.6 $images" ;;
        lance) packages="pylance==14.0.2 $images" ;;
        cpprb) packages="cpprb==11.0.0" ;;
        torchrl) packages="torch==2.13.0 torchrl==0.14.1" ;;
        *) echo "$0: unknown tool $name. Choose from grain, lance, cpprb and torchrl." >&2; exit 1 ;;
    esac
    folder=.venv-peer-$name
    if [ "$(cat "$folder/recipe" 2> /dev/null)" = "$packages" ]; then
        echo "$folder is up to date"
        continue
    fi
    echo "Building $folder"
    rm -rf "$folder"
    "${PYTHON:-python3.11}" -m venv "$folder"
    # shellcheck disable=SC2086 # The list is split into words on purpose.
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check $packages
    echo "$packages" > "$folder/recipe"
done
