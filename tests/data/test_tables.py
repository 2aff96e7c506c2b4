"""Tables and lists, as people and their spreadsheets save them."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpc.data.files.classes import number_classes
from cpc.data.files.names import Names
from cpc.data.files.tables import Table
from cpc.errors import InputError
from tests.data.catalogues import catalogue_of, facts

LABELS = {"a/01.wav": "pájaro", "a/02.wav": "dog", "b/03.wav": "dog"}
SUFFIXES = (".wav", ".flac")


def read(tmp_path, text, *options, encoding="utf-8", role="label"):
    path = tmp_path / "labels.csv"
    path.write_bytes(text.encode(encoding))
    return facts(catalogue_of(tmp_path, [*LABELS, "b/04.wav"], "--labels", path, *options), role)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\na/01.wav,pájaro\na/02.wav,dog\nb/03.wav,dog\nb/04.wav,#N/A\n",
        "01.wav,pájaro\r02.wav,dog\r03.wav,dog",
        'sep=;\r\nZoo;;\r\n;;\r\nAnimal;File;\r\n"pájaro"; a\\01.WAV;\r\ndog ;02;\r\ndog;03;\r\n',
        'name\tnote\tClass\n1\tloud, near\tpájaro\n2\t\tdog\n3\t5" off\tdog',
        'path\tnote\tlabel\n01\t"Come in.\tpájaro\n02\tplain\tdog\n03\tThat is all."\tdog',
        '"File Name"\t"Label"\n"01"\t"pájaro"\n"02"\t"dog"\n"03"\t"dog"',
        ",path,sound\n1,/data/b/03.wav,dog\n2,/data/a/01.wav,pájaro\n3,/data/a/02.wav,dog",
        "filename,target,category\n01,0,pájaro\n02,1,dog\n03,1,dog",
        "take,animal\n01,pájaro\n02,dog\n03,dog",
        "01 pájaro\n02  dog\n03 dog\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,fold,animal\n01,1,cat\n02,1,dog", "'fold', 'animal'; name .* --label_column"),
        ("file,target,category\n01,1,cat\n02,1,dog", "--label_column"),
        ("01,cat,big\n02,dog,small", r"'2' \(cat\), '3' \(big\); name .* --label_column"),
        ("file,label,split1,split2\n01,a,test,train", "--split_column"),
        ("file,label,split\n01,a,1\n02,b,3", "line 2: '1' in the column 'split' is not train"),
        ("file,label\n01,cat\n01,dog", "line 3: a/01.wav has the label 'dog' here, but 'cat'"),
        ("file,label\n01,cat\n02,dog, big\n03,dog", "line 3 has 3 columns"),
        ("file,label\n01,dog, big\n02,dog, small\n03,cat,", "line 2 has 3 columns"),
        ("file,label\nx,cat\ny,dog", "names none of the files"),
        ("1,2\n2,1", "--file_column"),
        ('file,label\n01,"cat\n02,dog', "close every quote"),
        ("file,label\n01,\n02,", "--label_column"),
        ("file,label,start,end\n01,a,2,1", "line 2: '2' to '1' is no span"),
        ("file,label,start,end\n01,a,0,1\n02,a,2,", "line 3: '2' to '' is no span"),
        ("file,label,speaker\n01,a,Ana\n02,b,ana", "the speakers 'Ana' and 'ana'"),
        ("file,label", "has no rows"),
        ("01\n02", "--label_column"),
        ("PK\x03\x04\x14\0\0\0", "save it as text or CSV"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_an_option_chooses_or_drops_a_column(tmp_path):
    text = "file,label,Fold\n01,cat,7"
    assert read(tmp_path, text, "--label_column=fold") == {"a/01.wav": "7"}
    assert read(tmp_path, text, "--fold_column=none", role="fold") == {}
    assert read(tmp_path, "01,cat,big\n02,dog,big", "--label_column=3")["a/02.wav"] == "big"
    with pytest.raises(InputError, match="no table has the column 'who'"):
        read(tmp_path, text, "--speaker_column=who")


def test_the_columns_that_are_not_used_are_named(tmp_path, capsys):
    read(tmp_path, "file,site,Subject ID,label\n01,north,7,cat")
    assert "speaker from 'Subject ID'; not used: 'site'" in capsys.readouterr().out


def test_nan_is_a_language_and_no_gap(tmp_path):
    assert read(tmp_path, "file,label\n01,nan\n02,NaN\n03,NULL") == {"a/01.wav": "nan"}


@pytest.mark.parametrize(
    ("title", "cells"),
    [("Usage", ["Training", "PublicTest"]), ("is_test", ["False", "1"]), ("train", ["1", "0"])],
)
def test_a_split_column_has_many_forms(tmp_path, title, cells):
    text = f"file,label,{title}\n01,a,{cells[0]}\n02,b,{cells[1]}"
    assert read(tmp_path, text, role="split") == {"a/01.wav": "train", "a/02.wav": "test"}


@given(
    st.lists(st.text("ab ,;|\"'\né", min_size=1).filter(str.strip), min_size=1, max_size=6),
    st.sampled_from("\t;,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter, quoting):
    path = tmp_path_factory.mktemp("table") / "t"
    with path.open("w", newline="") as file:
        rows = [["label", "text"], *enumerate(texts)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    table = Table(path, {})
    assert table.cells(table.column("text")) == [text.strip() for text in texts]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "19-0001\nmy take, 2",
        "19-0001 \r\n\r\n\tmy take, 2.flac\r\n",
        '"19-0001";\n"my take, 2";\n;\n',
        "19\\19-0001.FLAC\n/corpus/19/my take, 2.wav\n",
        "client_id\tpath\nx\t19-0001.mp3\ny\tmy take, 2.mp3",
        'file\n19-0001\n"my take, 2"',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    listed = ["19/19-0001.flac", "19/my take, 2.flac"]
    catalogue = catalogue_of(tmp_path, [*listed, "19/3.flac"], "--test_list", tmp_path / "list")
    assert facts(catalogue, "split") == dict.fromkeys(listed, "test")


@pytest.mark.parametrize("line", ["3 id{0}/00003.wav", "id{0}/00003 12 2 1", "id{0}/00003.wav,3"])
def test_a_list_may_have_other_columns_with_no_titles(tmp_path, line):
    (tmp_path / "list").write_text("\n".join(map(line.format, [0, 1])))
    names = [f"id{number}/00003.wav" for number in range(3)]
    catalogue = catalogue_of(tmp_path, names, "--test_list", tmp_path / "list")
    assert list(facts(catalogue, "split")) == names[:2]


def test_a_name_that_fits_two_files_is_refused():
    names = Names(["a/1.wav", "b/1.wav"], SUFFIXES)
    assert names.find("b/1", "here") == "b/1.wav" == names.find("1", "here", ["b"])
    assert Names(["1.wav", "a/1.wav"], SUFFIXES).find("a/1", "here") == "a/1.wav"
    with pytest.raises(InputError, match=r"could be a/1\.wav or b/1\.wav"):
        names.find("1", "here")


def test_a_name_is_found_as_windows_and_spreadsheets_change_it():
    names = Names(["x/007.wav", "x/Take.wav", "y/take.wav", "y/take.flac", "y/TAKE.flac"], SUFFIXES)
    assert names.find("7", "here") == "x/007.wav" == names.find("C:\\X\\007.WAV", "here")
    assert names.find("Take", "here") == "x/Take.wav"
    assert names.find("y/take.flac", "here") == "y/take.flac"
    assert names.find("TAKE", "here") == "y/TAKE.flac"


@pytest.mark.parametrize("labels", [["Dog", "dog"], ["1", "1.0"], ["a dog", "a  dog"]])
def test_two_spellings_of_a_class_are_refused(labels):
    with pytest.raises(InputError, match="spell them alike"):
        number_classes(labels, None, "here")
    assert number_classes(["a", "A", "a"], None, "here").names == ["A", "a"]


def test_cells_that_share_a_tag_are_a_multi_label_task():
    cells = ["Bark,Dog", "['Dog', 'Bark']", "Dog", "Rain; Water", None]
    names, labels, label_sets = number_classes(cells, None, "here")
    assert names == ["Bark", "Dog", "Rain", "Water"] and labels[-1] == -1
    assert [label_sets[label] for label in labels[:-1]] == [[0, 1], [0, 1], [1], [2, 3]]


def test_a_comma_may_be_part_of_a_class():
    assert not number_classes(["tench, Tinca tinca", "goldfish"], None, "here").label_sets
    assert not number_classes(["Doe, Jo", "Roe, Jo"], "none", "here").label_sets
    assert number_classes(["a b", "c"], " ", "here").label_sets == [[0, 1], [2]]
