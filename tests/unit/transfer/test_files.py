import pytest

from bqsync.model.actions import Share
from bqsync.model.names import Folder
from bqsync.transfer.files import URIS_PER_LOAD, WrittenFiles, load_uris

FOLDER = Folder.parse("stage/run")


@pytest.mark.parametrize(("files", "count"), [(1, 3), (10, 3), (10_001, 1), (25_050, 2)])
def test_the_loads_of_all_shares_name_each_file_once(files, count):
    names = tuple(f"1/part-{number:012}.avro" for number in range(files))
    written, loaded = WrittenFiles(names, False, None), []

    for number in range(1, count + 1):
        uris = load_uris({FOLDER: written.share(Share(number, count))})
        assert len(uris) <= URIS_PER_LOAD
        prefixes = tuple(uri.removeprefix(str(FOLDER)).removesuffix("*") for uri in uris)
        loaded += [name for name in names if name.startswith(prefixes)]

    assert tuple(loaded) == names
