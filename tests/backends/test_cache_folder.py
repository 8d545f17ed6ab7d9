import os

import pytest

from hpcarrays.backends.cache_folder import private


@pytest.mark.skipif(os.geteuid(), reason="only root can give a file to another user")
@pytest.mark.parametrize("kind", ["folder", "link"])
def test_a_name_that_another_user_has_taken_in_a_public_folder(tmp_path, kind):
    (public := tmp_path / "public").mkdir()
    public.chmod(0o1777)
    assert private(public / "mine" / "kernels").is_dir()
    theirs = public / "theirs"
    theirs.mkdir() if kind == "folder" else theirs.symlink_to(public / "mine")
    os.lchown(theirs, 12345, 12345)
    with pytest.raises(PermissionError, match="another user has made"):
        private(theirs / "kernels")
