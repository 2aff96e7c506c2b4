import pytest

from cpc.data.file_labels import read_file_labels
from cpc.data.files.names import Names
from cpc.data.files.tables import class_names
from cpc.errors import InputError

LABELS = {"a/01.wav": "pájaro", "a/02.wav": "dog", "b/03.wav": "dog"}


def read(tmp_path, text, encoding="utf-8", title=None):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return read_file_labels(tmp_path / "labels.csv", Names([*LABELS, "b/04.wav"]), title)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\na/01.wav,pájaro\na/02.wav,dog\nb/03.wav,dog\nb/04.wav,#N/A\n",
        "01.wav,pájaro\r02.wav,dog\r03.wav,dog",
        'sep=;\r\nZoo;;\r\n;;\r\nAnimal;File;\r\n"pájaro"; a\\01.WAV;\r\ndog ;02;\r\ndog;03;\r\n',
        'name\tnote\tClass\n1\tloud, near\tpájaro\n2\t\tdog\n3\t5" off\tdog',
        ",path,sound\n1,/data/b/03.wav,dog\n2,/data/a/01.wav,pájaro\n3,/data/a/02.wav,dog",
        "01 pájaro\n02  dog\n03 dog\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,fold,animal\n01,1,cat\n02,1,dog", "'fold', 'animal'; give .* --label_column"),
        ("file,target,category\n01,1,cat\n02,0,dog", "--label_column"),
        ("file,label\n01,cat\n01,dog", "line 3: 01 has another label"),
        ("file,label\n01,cat\n02,dog, big\n03,dog", "line 3 has 3 columns"),
        ("file,label\nx,cat\ny,dog", "names none of the audio files"),
        ("1,2\n2,1", "two columns that could name the files"),
        ("file,label\n01,dog, big\n02,dog, small\n03,cat,", "line 2 has 3 columns"),
        ("01 cat\n02 big dog\n03 big dog", "line 2 has 3 columns"),
        ('file,label\n01,"cat\n02,dog', "close every quote"),
        ("file,label\n01,\n02,", "gives no file a label"),
        ("01\n02", "is no table"),
        ("PK\x03\x04\x14\0\0\0", "save it as text or CSV"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_title_chooses_the_column(tmp_path):
    assert read(tmp_path, "file,label,Fold\n01,cat,7", title="fold") == {"a/01.wav": "7"}


@pytest.mark.parametrize("labels", [["Dog", "dog"], ["1", "1.0"], ["a dog", "a  dog"]])
def test_two_spellings_of_a_class_are_refused(tmp_path, labels):
    with pytest.raises(InputError, match="spell them alike"):
        class_names(tmp_path, labels)
    assert class_names(tmp_path, ["a", "A", "a"]) == ["A", "a"]
