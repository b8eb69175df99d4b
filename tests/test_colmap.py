import pycolmap


def test_no_keypoint_falls_on_a_mover(morse, tmp_path, example, staged):
    morse(
        "segment", example, "--out", "scan", "--preset", "colmap", "--every", "6", "--start", "48"
    )
    names = sorted(path.name for path in (tmp_path / "scan/images").iterdir())
    assert names == ["00048.jpg", "00054.jpg", "00060.jpg", "00066.jpg"]

    def keypoints(database, **reader):
        options = pycolmap.ImageReaderOptions(**reader)
        pycolmap.extract_features(database, "scan/images", reader_options=options, device="cpu")
        on_mover = total = 0
        with pycolmap.Database.open(database) as found:
            for image in found.read_all_images():
                x, y = found.read_keypoints(image.image_id)[:, :2].astype(int).T
                frame = int(image.name[:5])
                on_mover += staged((360, 640)).moved(frame, frame + 1)[y, x].sum()
                total += len(x)
        return on_mover, total

    unmasked, masked = keypoints("plain.db"), keypoints("masked.db", mask_path="scan/masks")
    assert unmasked[0] > 20
    assert masked[0] == 0
    assert masked[1] > 0.6 * unmasked[1]
