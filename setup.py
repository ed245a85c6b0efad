"""pyproject.toml describes the package. This only gets kernelwatch.pth into editable installs."""

import setuptools


class Distribution(setuptools.Distribution):
    # An editable install asks for data files under this name, which setuptools does not define.
    has_data = setuptools.Distribution.has_data_files


setuptools.setup(distclass=Distribution)
