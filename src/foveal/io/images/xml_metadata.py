"""Editing XMP and OME-XML, so that neither describes data that the output does not contain."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.dom.minidom import Attr, Document, Element

# XMP properties that locate data outside the main image, by what that data is.
_XMP_ATTACHMENTS = {
    "HDR gain map": r"http://ns\.(adobe\.com/hdr-gain-map|apple\.com/HDRGainMap)/",
    "motion photo video": r"http://ns\.google\.com/photos/1\.0/camera/(MotionPhoto|MicroVideo)",
    "depth map": r"http://ns\.google\.com/photos/(1\.0/(depthmap|image)|dd/1\.0/device)",
    "": r"http://ns\.(google\.com/photos/1\.0/container/|adobe\.com/xmp/note/HasExtendedXMP)",
}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>\s*))[2-8]""")
_OME_ROI_COORDINATES = (
    *("X", "Y", "X1", "Y1", "X2", "Y2", "Width", "Height"),
    *("RadiusX", "RadiusY", "Points", "A02", "A12"),
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def clean_xmp(packet: bytes, is_rotated: bool) -> tuple[bytes, list[str]]:
    """Return the packet without references to attachments, and the names of those attachments."""
    if is_rotated:
        packet = _XMP_ORIENTATION.sub(rb"\g<1>1", packet)
    if not re.search(rb"ns\.google\.com/photos|hdr-gain-map|HDRGainMap|HasExtendedXMP", packet):
        return packet, []
    if (document := _parse_document(packet.rstrip(b"\0"))) is None:
        return packet, []
    dropped: dict[str, None] = {}

    def is_attachment(node: Element | Attr) -> bool:
        for name, pattern in _XMP_ATTACHMENTS.items():
            if re.match(pattern, f"{node.namespaceURI}{node.localName}"):
                dropped[name] = None
                return True
        return False

    for element in document.getElementsByTagName("*"):
        for attribute in filter(is_attachment, list(element.attributes.values())):
            element.removeAttribute(attribute.name)
        _remove_children(element, is_attachment)
    if not dropped:
        return packet, []
    text = "".join(node.toxml() for node in document.childNodes)
    # Readers search for these namespaces as text.
    unused = r' xmlns:\w+="http://ns\.(adobe\.com/hdr-gain-map|apple\.com/HDRGainMap)/[^"]*"'
    return re.sub(unused, "", text).encode(), [name for name in dropped if name]


def detach_ome_xml(text: str, file_name: str) -> tuple[str, bool]:
    """Return OME-XML that names no file, and whether it had described other files too.

    Readers follow a TiffData's UUID element to the named file, and would open the input instead of
    the output. Without that element, the planes are in the file that contains the XML.
    """
    if (document := _parse_document(text.encode())) is None or not document.documentElement:
        return text, False
    root = document.documentElement
    if _find_elements(root, "BinaryOnly"):
        return "", True
    references = _find_elements(root, "UUID")
    if not references and not root.hasAttribute("UUID"):
        return text, False
    file_uuid = root.getAttribute("UUID")
    is_single_file = len({_get_text(reference) for reference in references}) == 1 and not file_uuid

    def is_other_file(element: Element) -> bool:
        if element.localName != "TiffData" or is_single_file:
            return False
        return any(
            _get_text(uuid) != file_uuid and uuid.getAttribute("FileName") != file_name
            for uuid in _find_elements(element, "UUID")
        )

    def is_other_image(element: Element) -> bool:
        blocks = _find_elements(element, "TiffData")
        return bool(blocks) and all(map(is_other_file, blocks))

    is_multifile = any(map(is_other_file, _find_elements(root, "TiffData")))
    _remove_children(root, is_other_image)
    for pixels in _find_elements(root, "Pixels"):
        _remove_children(pixels, is_other_file)
    for block in _find_elements(root, "TiffData"):
        _remove_children(block, lambda element: element.localName == "UUID")
    if file_uuid:
        root.removeAttribute("UUID")
    return document.toxml("UTF-8").decode(), is_multifile


def scale_ome_rois(text: str, scale: int) -> str:
    """Multiply the pixel coordinates of the regions of interest in OME-XML by `scale`."""
    if "ROI " not in text or (document := _parse_document(text.encode())) is None:
        return text
    for roi in _find_elements(document, "ROI"):
        for shape in _find_elements(roi, "*"):
            for name in filter(shape.hasAttribute, _OME_ROI_COORDINATES):
                value = shape.getAttribute(name)
                shape.setAttribute(
                    name, _NUMBER.sub(lambda m: f"{float(m[0]) * scale:.12g}", value)
                )
    return document.toxml("UTF-8").decode()


def _parse_document(content: bytes) -> Document | None:
    """Parse with minidom, which keeps namespace prefixes and comments."""
    # Most images need no XML parser, and the import delays the start.
    from xml.dom.minidom import parseString
    from xml.parsers.expat import ExpatError

    try:
        return parseString(content)
    except ExpatError, ValueError, LookupError:
        return None


def _find_elements(parent: Document | Element, name: str) -> list[Element]:
    return list(parent.getElementsByTagNameNS("*", name))


def _get_text(element: Element) -> str:
    return "".join(node.nodeValue or "" for node in element.childNodes).strip()


def _remove_children(parent: Element, predicate: Callable[[Element], bool]) -> None:
    # One pass, since each call of removeChild takes linear time.
    parent.childNodes[:] = [
        node
        for node in parent.childNodes
        if not (node.nodeType == node.ELEMENT_NODE and predicate(node))
    ]
