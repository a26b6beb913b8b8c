"""The prediction server's description of itself."""

from importlib.metadata import version
from typing import Any

from treadle.inference.model import Model


def _list_of(items: dict[str, Any], description: str = "") -> dict[str, Any]:
    return {"type": "array", "items": items} | ({"description": description} if description else {})


NUMBER, FLAG, OBJECT = {"type": "number"}, {"type": "boolean"}, {"type": "object"}
BYTES = {"type": "string", "format": "binary"}
BOXES = _list_of(_list_of(NUMBER), "x1, y1, x2, y2 in the upright picture's pixels.")
POINTS = _list_of(_list_of(_list_of(NUMBER)))
REFUSALS = {
    "400": "It is not a picture that can be read.",
    "401": "The token is missing or wrong.",
    "413": "It has too many bytes or pixels.",
    "503": "Too many requests are waiting.",
}


def describe(model: Model[Any], needs_token: bool) -> dict[str, Any]:
    prediction = {"application/json": {"schema": {"type": "object", "properties": _properties(model)}}}
    health = {"summary": "Say that the server is up.", "security": [], "responses": {"200": {"description": "It is."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"Treadle: a model of {model.task}", "version": version("treadle")},
        "paths": {
            "/predict": _taking_a_picture("Predict on one picture.", prediction),
            "/draw": _taking_a_picture("Draw the prediction on the picture.", {"image/jpeg": {"schema": BYTES}}),
            "/health": {"get": health},
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] * needs_token,
    }


def _taking_a_picture(summary: str, content: dict[str, Any]) -> dict[str, Any]:
    form = {"type": "object", "properties": {"file": BYTES}, "required": ["file"]}
    body = {"application/octet-stream": {"schema": BYTES}, "multipart/form-data": {"schema": form}}
    error = {"application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}}
    responses = {status: {"description": reason, "content": error} for status, reason in REFUSALS.items()}
    responses = {"200": {"description": "The result.", "content": content}, **responses}
    return {"post": {"summary": summary, "requestBody": {"required": True, "content": body}, "responses": responses}}


def _properties(model: Model[Any]) -> dict[str, Any]:
    label = {"type": "string", "enum": list(model.classes)}
    objects = {"boxes": BOXES, "labels": _list_of(label), "scores": _list_of(NUMBER)}
    by_job: dict[str, dict[str, Any]] = {
        "classify": {"label": label, "score": NUMBER, "unsure": FLAG},
        "search": {"label": label, "score": NUMBER},
        "multitask": {"targets": OBJECT, "scores": OBJECT, "unsure": FLAG},
        "face": {"embedding": _list_of(NUMBER)},
        "segment": {"shares": OBJECT | {"additionalProperties": NUMBER}},
        "anomaly": {"score": NUMBER, "anomalous": FLAG, "boxes": BOXES},
        "detect": objects,
        "instance": objects | {"masks": _list_of(OBJECT, "COCO's compressed runs.")},
        "pose": objects | {"keypoints": POINTS},
        "rotated": objects | {"corners": POINTS, "angles": _list_of(NUMBER)},
    }
    shared = {"path": {"type": "null"}, "width": {"type": "integer"}, "height": {"type": "integer"}, "unfamiliar": FLAG}
    return shared | by_job.get(model.task, {})
