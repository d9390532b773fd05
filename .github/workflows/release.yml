# Builds and tests the wheels, the archives and the source package. A version's tag attaches
# them to a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run --spec 'cibuildwheel==3.*' cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  archives:
    runs-on: ubuntu-24.04
    container: debian:12 # its glibc is the oldest that the archive for Linux will run on
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends cmake gcc libc6-dev make
      - uses: actions/checkout@v4
      - run: make dist-linux dist-windows
      - run: mkdir unpacked && tar -xf dist/*.tar.gz -C unpacked --strip-components=1 && unpacked/lowgemm check --quick
      - uses: actions/upload-artifact@v4
        with:
          name: archives
          path: dist/*

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - name: The tag is the package's version
        if: github.ref_type == 'tag'
        run: test -f "dist/lowgemm-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz

  release:
    if: github.ref_type == 'tag'
    needs: [wheel, archives, source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
