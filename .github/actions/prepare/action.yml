name: Prepare
description: Builds Berth in a bare Debian container, with libraries kept from earlier runs.
runs:
  using: composite
  steps:
    - uses: actions/cache@v4
      with:
        path: ~/.cache/berth/libraries-*
        key: libraries-${{ github.job }}-${{ matrix.debian }}-${{ hashFiles('packaging/build-library') }}
    - shell: sh
      run: packaging/setup build && make
