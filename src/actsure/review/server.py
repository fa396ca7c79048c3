"""The page's loopback HTTP server."""

import asyncio
import getpass
import secrets
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

from actsure.errors import InputError, deduplicate_notes
from actsure.report.loading import get_report_name
from actsure.report.output_directory import REPORT_FILE
from actsure.review import views
from actsure.review.authentication import LOOPBACK, TokenAuthentication
from actsure.review.definitions import DefinitionEdit
from actsure.review.labelling import Labelling
from actsure.review.learning import BackgroundLearner
from actsure.review.media import PreviewProvider
from actsure.review.navigation import (
    NextSpanRequest,
    OfferedSpan,
    list_modes,
    make_blind_selection,
    select_next_span,
)
from actsure.review.outputs import (
    BackgroundWriter,
    update_labels,
    update_report,
    update_tables,
)
from actsure.review.span_ranking import ReviewSpan
from actsure.review.span_view import DisplayOptions, build_span_view
from actsure.review.state import Review
from actsure.review.workspace import EditConflictError, Proposal, Viewer, Workspace
from actsure.storage.corrections import Decision, Selection

_SIMILAR_SPAN_COUNT = 12
_FIRST_FIT_TIMEOUT_SECONDS = 4
_BLIND_MEDIA_ERROR = "This recording cannot be shown. Start again with --media and its directory."
_STATIC_DIRECTORY = Path(__file__).parent / "static"
# Explicit, because the Windows registry often maps .js to text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_REPORT_POLICY = (
    "sandbox allow-scripts allow-downloads; "
    "default-src 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class _SpanRequest:
    recording: str
    start: float
    end: float


@dataclass(frozen=True)
class _FramesRequest:
    recording: str
    first: int
    count: int
    stride: int = 1


@dataclass(frozen=True)
class _AudioRequest:
    recording: str
    chunk_index: int


@dataclass(frozen=True)
class _UndoRequest:
    """``target_id`` names a decision of another tab, once the rater has confirmed it."""

    id: str
    tab: str
    target_id: str | None = None


class PageServer:
    """Serves the page of ``workspace``.

    ``media_paths`` are also searched for recordings. Without ``rater``, the page asks for a name.
    """

    def __init__(
        self, workspace: Workspace, media_paths: Sequence[Path] = (), rater: str | None = None
    ) -> None:
        self.workspace, self._rater = workspace, Viewer(rater).rater
        self.token = secrets.token_urlsafe(24)
        self._media_paths = media_paths
        self._media = workspace.version[0], self._create_media()
        self.writers: list[BackgroundWriter[Any]] = (
            [BackgroundWriter(workspace, update_labels, debounce_seconds=0.25)]
            if isinstance(workspace, Labelling)
            else [
                BackgroundWriter[Any](workspace, update_tables, debounce_seconds=0.25),
                BackgroundWriter[Any](workspace, update_report, debounce_seconds=10),
            ]
        )
        routes = [
            _create_route("/api/session", self._describe_session),
            _create_route("/api/state", self._get_state),
            _create_route("/api/recordings", self._list_recordings),
            _create_route("/api/span", self._get_span, ReviewSpan, DisplayOptions),
            _create_route("/api/similar", self._list_similar_spans, _SpanRequest),
            _create_route("/api/media", self._describe_media, _SpanRequest),
            _create_route("/api/frames", self._stream_frames, _FramesRequest),
            _create_route("/api/audio", self._get_audio, _AudioRequest),
            _create_route("/api/next", self._select_next_span, NextSpanRequest, method="POST"),
            _create_route("/api/decide", self._save_decision, Proposal, method="POST"),
            _create_route("/api/undo", self._undo_decision, _UndoRequest, method="POST"),
            _create_route("/api/define", self._edit_definition, DefinitionEdit, method="POST"),
            _create_route("/report", self._get_report),
            *(
                _create_static_route(path)
                for path in _STATIC_DIRECTORY.iterdir()
                if path.suffix in _MEDIA_TYPES
            ),
        ]
        self.app = Starlette(
            routes=[Mount(f"/{self.token}", routes=routes)],
            middleware=[Middleware(TokenAuthentication, token=self.token)],
            lifespan=self._run_background_threads,
        )

    @contextmanager
    def serve_in_background(self, port: int = 0) -> Iterator[str]:
        """Serve from a thread, and yield the URL. Port 0 selects a free one."""
        try:
            listener = socket.create_server((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"--port {port} cannot be used ({error}). Leave it out.") from error
        config = uvicorn.Config(self.app, log_level="error", ws="none", timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        # asyncio sets TCP_NODELAY only on sockets it creates. Without it, responses take 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The default Windows event loop prints a traceback whenever the page aborts a request.
        thread = threading.Thread(
            target=lambda: asyncio.run(
                server.serve([listener]), loop_factory=asyncio.SelectorEventLoop
            ),
            daemon=True,
        )
        # Every update of an export repeats its notes.
        with listener, deduplicate_notes():
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/{self.token}/"
            thread.start()
            try:
                yield url
            finally:
                server.should_exit = True
                thread.join()

    def run(self, port: int, on_listening: Callable[[str], None]) -> None:
        """Serve until interrupted or until the terminal closes. ``on_listening`` gets the URL."""
        stopped = threading.Event()
        with (
            _handle_stop_signals(stopped),
            suppress(KeyboardInterrupt),
            self.serve_in_background(port) as url,
        ):
            on_listening(url)
            while not stopped.wait(0.2):  # On Windows, only a timed wait is interruptible.
                pass

    def update_outputs(self) -> list[str]:
        """Bring the outputs up to date, and return the messages about those that are not."""
        for writer in self.writers:
            writer.run()
        return self._list_writer_errors()

    def _list_writer_errors(self) -> list[str]:
        return list(dict.fromkeys(text for w in self.writers for text in w.error_messages))

    @asynccontextmanager
    async def _run_background_threads(self, _: Starlette) -> AsyncIterator[None]:
        trainers = [self.workspace.trainer] if isinstance(self.workspace, Labelling) else []
        workers: list[BackgroundLearner | BackgroundWriter[Any]] = [*trainers, *self.writers]
        for worker in workers:
            worker.start()
        yield
        for worker in workers:
            await run_in_threadpool(worker.stop)

    def _describe_session(self, viewer: Viewer) -> dict[str, Any]:
        """Return what the page needs before it may request anything that an audit withholds."""
        with self.workspace.synchronise_state() as workspace:
            modes = list_modes(workspace, viewer)
        user_name = None
        with suppress(OSError):
            user_name = getpass.getuser()
        return {"rater": self._rater, "userName": user_name, "modes": modes}

    def _get_state(self, viewer: Viewer) -> dict[str, Any]:
        with self.workspace.synchronise_state() as workspace:
            state = views.build_state_view(workspace, viewer)
        state["notices"] += [] if viewer.is_audit else self._list_writer_errors()
        return state

    def _list_recordings(self, viewer: Viewer) -> list[dict[str, Any]]:
        with self.workspace.synchronise_state() as workspace:
            return [] if viewer.is_audit else views.build_recordings_view(workspace, viewer)

    def _get_span(
        self, viewer: Viewer, span: ReviewSpan, display: DisplayOptions
    ) -> dict[str, Any]:
        with self.workspace.synchronise_state() as workspace:
            return build_span_view(workspace, span, viewer, display)

    def _select_next_span(self, viewer: Viewer, request: NextSpanRequest) -> dict[str, Any]:
        if isinstance(self.workspace, Labelling):
            self.workspace.trainer.wait_for_learner(_FIRST_FIT_TIMEOUT_SECONDS)
        with self.workspace.synchronise_state() as workspace:
            if viewer.mode in ("suggested", "recording") and not workspace.corrections.tracks:
                raise InputError("This directory holds scores, and no segments. Reload the page.")
            return {"span": select_next_span(workspace, viewer, request)}

    def _list_similar_spans(self, _: Viewer, span: _SpanRequest) -> list[dict[str, Any]]:
        workspace = self.workspace
        if not (isinstance(workspace, Labelling) and (learner := workspace.trainer.learner)):
            raise InputError("The search needs the features of `actsure label`. Try again later.")
        grid = workspace.get_recording(span.recording).grid
        if not max(span.start, grid.start) < min(span.end, grid.end):
            raise InputError("A span must end after it starts, within its recording.")
        matches = learner.find_similar_spans(
            span.recording, span.start, span.end, _SIMILAR_SPAN_COUNT
        )
        return [
            {
                "recording": match.recording,
                "start": match.start,
                "end": match.end,
                "selection": Selection(match.start, match.end, "manual"),
            }
            for match in matches
        ]

    def _save_decision(self, viewer: Viewer, proposal: Proposal) -> dict[str, Any]:
        self.workspace.save_decision(proposal, viewer)
        return self._get_state(viewer)

    def _edit_definition(self, viewer: Viewer, edit: DefinitionEdit) -> dict[str, Any]:
        self.workspace.edit_definition(edit)
        return self._get_state(viewer)

    def _undo_decision(self, viewer: Viewer, request: _UndoRequest) -> dict[str, Any]:
        """Undo the tab's last decision. Without one, return another tab's for confirmation."""
        undone = self.workspace.undo_decision(request.id, request.tab, viewer, request.target_id)
        with self.workspace.synchronise_state() as workspace:
            others = (
                [] if undone or request.target_id else workspace.list_undoable_decisions(viewer)
            )
            return {
                "state": self._get_state(viewer),
                "undone": undone and self._describe_decision(undone, viewer),
                "candidate": self._describe_decision(others[-1], viewer) if others else None,
            }

    def _describe_decision(self, decision: Decision, viewer: Viewer) -> dict[str, Any]:
        name, (start, end) = decision.recording, decision.displayed_span
        track = decision.track or next((t.name for t in self.workspace.run.tracks), "")
        selection = decision.selection
        if viewer.is_audit:
            spans = [span for span in self.workspace.audit_spans if span.recording == name]
            row = min(spans, key=lambda span: abs(span.selection.start - start), default=None)
            name, selection = (str(row.row_index), make_blind_selection(row)) if row else ("", None)
        return {
            "id": decision.id,
            "rater": decision.rater,
            "timestamp": decision.timestamp,
            "span": OfferedSpan(name, track, start, end, selection),
        }

    def _create_media(self) -> PreviewProvider:
        workspace = self.workspace
        return PreviewProvider(
            workspace.directory,
            replace(workspace.run, recordings=workspace.recordings),
            self._media_paths,
            workspace.opened_recordings if isinstance(workspace, Labelling) else None,
        )

    @contextmanager
    def _open_media(self, viewer: Viewer, name: str) -> Iterator[tuple[PreviewProvider, str]]:
        """Yield the previews and the recording's name, which errors in an audit must not reveal."""
        if self._media[0] != (checksum := self.workspace.version[0]):
            self._media = checksum, self._create_media()
        try:
            yield self._media[1], self.workspace.resolve_recording(name, viewer)
        except (InputError, OSError) as error:
            raise InputError(_BLIND_MEDIA_ERROR if viewer.is_audit else str(error)) from error

    def _describe_media(self, viewer: Viewer, span: _SpanRequest) -> dict[str, Any]:
        with self._open_media(viewer, span.recording) as (media, name):
            document = media.describe_span(name, span.start, span.end)
        is_hidden = viewer.is_audit and "missing" in document
        return {"missing": _BLIND_MEDIA_ERROR} if is_hidden else document

    def _stream_frames(self, viewer: Viewer, request: _FramesRequest) -> Response:
        with self._open_media(viewer, request.recording) as (media, name):
            frames = media.iterate_frames(name, request.first, request.count, request.stride)
            first_frame = next(frames, b"")  # Raise errors before the response starts.
        return StreamingResponse(
            chain([first_frame], frames), media_type="application/octet-stream"
        )

    def _get_audio(self, viewer: Viewer, request: _AudioRequest) -> Response:
        with self._open_media(viewer, request.recording) as (media, name):
            return Response(media.encode_audio(name, request.chunk_index), media_type="audio/wav")

    def _get_report(self, _: Viewer) -> Response:
        if not isinstance(self.workspace, Review):
            raise InputError("Labels have no report. `actsure predict` writes one.")
        self.update_outputs()
        with self.workspace.synchronise_state() as review:
            name = get_report_name(review.run) if review.run.reviewed else REPORT_FILE
        path = review.directory / name
        if not path.is_file() or path.is_symlink():
            raise InputError(f"{path} does not exist. It is written after the next decision.")
        # Read the entire file now: the writer may replace it while the response is being sent.
        return HTMLResponse(path.read_bytes(), headers={"Content-Security-Policy": _REPORT_POLICY})


@contextmanager
def _handle_stop_signals(stopped: threading.Event) -> Iterator[None]:
    """Set ``stopped`` on termination or hang-up, so that the outputs are still written."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, lambda *_: stopped.set())
        for number in signal.Signals
        if is_main_thread
        and number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")
        and signal.getsignal(number) == signal.SIG_DFL  # nohup ignores SIGHUP.
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _create_static_route(path: Path) -> Route:
    url_path = "/" if path.name == "index.html" else f"/{path.name}"
    return Route(url_path, lambda _: FileResponse(path, media_type=_MEDIA_TYPES[path.suffix]))


def _create_route(
    path: str, handler: Callable[..., Any], *parameter_types: type, method: str = "GET"
) -> Route:
    """Call ``handler`` in a thread, with a `Viewer` and ``parameter_types`` from the request."""

    async def handle_request(request: Request) -> Response:
        try:
            is_post = request.method == "POST"
            fields = msgspec.json.decode(await request.body()) if is_post else request.query_params
            arguments: list[Any] = [
                msgspec.convert(fields if is_post else dict(fields), target, strict=is_post)
                for target in (Viewer, *parameter_types)
            ]
            result, status = await run_in_threadpool(handler, *arguments), 200
        except (InputError, msgspec.DecodeError, RecursionError, UnicodeError) as error:
            result = {"error": str(error)}
            status = 409 if isinstance(error, EditConflictError) else 400
        except OSError as error:
            result, status = {"error": str(error)}, 500
        if isinstance(result, Response):
            return result
        # A learner may return NumPy scalars.
        content = msgspec.json.encode(result, enc_hook=lambda value: value.tolist())
        return Response(content, status, media_type="application/json")

    return Route(path, handle_request, methods=[method])
