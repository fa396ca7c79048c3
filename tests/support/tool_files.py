"""Small files as annotation tools write them."""

import io
import re
import zipfile


def make_boris_project(offset=0, **observations):
    kinds = {"groom": "State event", "sniff": "State event", "bite": "Point event"}
    return {
        "behaviors_conf": {code: {"code": code, "type": kind} for code, kind in kinds.items()},
        "observations": {
            name: {
                "events": [[*event, "", ""][:5] for event in events],
                "time offset": offset,
                "file": {"1": ["C:\\films\\a.mp4", "b.mp4"], "2": ["side.mp4"]},
                "media_info": {"length": {"C:\\films\\a.mp4": 4, "b.mp4": 6}},
            }
            for name, events in observations.items()
        },
    }


BORIS = make_boris_project(
    m1=[(1, "r1", "groom"), (2, "r2", "sniff"), (3, "r1", "groom"), (4, "r2", "sniff")],
    m2=[(1, "", "bite"), (7.5, "r1", "groom")],
)
AGGREGATED = (
    "Observation id,Source,Media duration (s),FPS (frame/s),Start time,Subject,Behavior,"
    "Behavior type,Start (s),Stop (s),Image index start\n"
    "m1,player #1:a.mp4;b.mp4,4.0;6.0,30.000;30.000,9,r1,groom,STATE,1.000,3.000,NA\n"
    "m1,player #1:a.mp4;b.mp4,4.0;6.0,30.000;30.000,9,r2,sniff,STATE,2.000,4.000,NA\n"
)
TABULAR = (
    "Observation id,m1\n\nPlayer #1,a.mp4\nPlayer #1,b.mp4\n\nTime offset (s),0.0\n"
    "Time,Media file path,Total length,FPS,Subject,Behavior,Status\n"
    "1.000,a.mp4,10,30,r1,groom,START\n2.000,a.mp4,10,30,r2,sniff,START\n"
    "3.000,a.mp4,10,30,r1,groom,STOP\n4.000,a.mp4,10,30,r2,sniff,STOP\n"
)
ELAN = """<ANNOTATION_DOCUMENT>
<HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/my%20films/m%201.mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="500"/><TIME_SLOT TIME_SLOT_ID="b"/>
<TIME_SLOT TIME_SLOT_ID="c" TIME_VALUE="2500"/></TIME_ORDER>
<TIER TIER_ID="hand"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="3" ANNOTATION_REF="2">
<ANNOTATION_VALUE/></REF_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="phase">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="1" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b">
<ANNOTATION_VALUE> lift</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="2" TIME_SLOT_REF1="b" TIME_SLOT_REF2="c">
<ANNOTATION_VALUE>hold</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>
</TIER></ANNOTATION_DOCUMENT>"""
VIA = {
    "attribute": {"1": {"aname": "r1", "type": 2, "options": {"0": "groom", "1": "lick"}}},
    "file": {"7": {"fname": "m1.mp4"}},
    "view": {"1": {"fid_list": [7]}},
    "metadata": {
        "a": {"vid": "1", "z": [1, 3], "xy": [], "av": {"1": "0,1"}},
        "b": {"vid": "1", "z": [2], "xy": [2, 0, 0, 5, 5], "av": {}},
    },
}
VIA_EXPORT = (
    "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,metadata\n"
    '"a","[""m1.mp4""]",1,3,"{""r1"":""groom""}"\n"b","[""m1.mp4""]",2,4,"{""r2"":""sniff""}"\n'
)
CVAT = (
    "<annotations><meta><task><name>t</name><start_frame>10</start_frame><stop_frame>19"
    "</stop_frame><frame_filter>step=3</frame_filter></task><source>m1.mp4</source></meta>"
    '<image id="10"><tag label="walk"/></image><image id="13"><tag label="walk"/></image>'
    '<image id="16"/><image id="19"><tag label="walk"/></image></annotations>'
)
ACTIVITYNET = {
    "database": {
        "m1": {"duration": 9, "subset": "Test", "annotations": [{"segment": [1, 3], "label": "a"}]}
    }
}


def make_label_studio_task(kind, value, **data):
    result = {"type": kind, "from_name": "label", "value": {**value, kind: ["walk"]}}
    cancelled = {"was_cancelled": True, "result": []}
    return {"data": data, "annotations": [{"result": [result]}, cancelled]}


TIMELINE = make_label_studio_task("timelinelabels", {"ranges": [{"start": 11, "end": 20}]}, fps=10)


# The files below have `count` bouts of 'groom', from 4i + 1 to 4i + 3 seconds.
def _repeat_bouts(template, count):
    return "".join(template.format(i + 1, 4 * i + 1, 4 * i + 3) for i in range(count))


def _repeat_samples(format_row, count):
    return "".join(format_row(i / 10, int(1 <= i / 10 % 4 < 3)) for i in range(40 * count))


def make_ethovision_log(count):
    header = (
        "Number of header lines:;7\nTrial name;Trial 1\nVideo file;C:\\films\\m1.mp4\n"
        "Animal ID;R7\n\nTrial time;Recording time;Subject;Behavior;Event\ns;s;;;\n"
    )
    rows = "{1};{1};Subject 1;groom;state start\n{2};{2};Subject 1;groom;state stop\n"
    return header + _repeat_bouts(rows, count)


def make_observer_log(count):
    header = "Time_Relative_sf,Duration_sf,Observation,Event_Log,Behavior,Event_Type\n"
    rows = "{1},2,m1,Event log,groom,State start\n{2},0,m1,Event log,groom,State stop\n"
    return header + _repeat_bouts(rows, count)


def make_bento(count):
    header = (
        "Bento annotation file\nMovie file(s): m1.mp4\n\nAnnotation start frame: 1\n"
        f"Annotation stop frame: {40 * count}\nAnnotation framerate: 10.000000\n\n"
        "List of channels:\nCh1\n\nCh1----------\n>groom\nStart\t Stop\t Duration \n"
    )
    return header + _repeat_bouts("{1}.1\t{2}\t2\n", count)


def make_textgrid(count):
    header = (
        'File type = "ooTextFile"\nObject class = "TextGrid"\n\nxmin = 0\n'
        f"xmax = {4 * count}\ntiers? <exists>\nsize = 1\nitem []:\n  item [1]:\n"
        f'    class = "IntervalTier"\n    name = "calls"\n    xmin = 0\n    xmax = {4 * count}\n'
        f"    intervals: size = {count}\n"
    )
    rows = '    intervals [{0}]:\n      xmin = {1}\n      xmax = {2}\n      text = "groom"\n'
    return header + _repeat_bouts(rows, count)


def make_datavyu_export(count):
    header = "act.ordinal,act.onset,act.offset,act.kind,\n"
    return header + _repeat_bouts("{0},{1}000,{2}000,groom,\n", count)


def make_datavyu_project(count):
    cells = _repeat_bouts("00:00:{1:02}:000,00:00:{2:02}:000,(groom)\n", count)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("db", "#4\nact (MATRIX,true,)-kind|NOMINAL\n" + cells)
    return stream.getvalue()


def make_simba_table(count):
    rows = _repeat_samples(lambda time, flag: f"{time + 5},2.5,0.9,{time},{flag}\n", count)
    return "Nose_x,Nose_y,Nose_p,Movement,groom\n" + rows


def make_solomon_table(count):
    return "Time,Behaviour\n" + _repeat_samples(lambda t, flag: f"{t},{'groom' * flag}\n", count)


EXPORTS = {
    "ethovision": ("m1.txt", make_ethovision_log),
    "observer": ("events.csv", make_observer_log),
    "observer starts": (
        "events.csv",
        lambda count: re.sub(r".*State stop\n", "", make_observer_log(count)),
    ),
    "bento": ("m1.annot", make_bento),
    "praat": ("m1.TextGrid", make_textgrid),
    "datavyu export": ("m1.csv", make_datavyu_export),
    "datavyu project": ("m1.opf", make_datavyu_project),
    "datavyu cells": (
        "m1.csv",
        lambda count: (
            "ordinal,onset,offset,kind\n" + _repeat_bouts("{0},{1}000,{2}000,groom\n", count)
        ),
    ),
    "simba": ("m1.csv", make_simba_table),
    "solomon": ("m1.csv", make_solomon_table),
    "thumos": ("groom_val.txt", lambda count: _repeat_bouts("m1  {1}.0 {2}.0\n", count)),
    "event log": (
        "m1.csv",
        lambda count: (
            "time,behaviour,event\n" + _repeat_bouts("{1},groom,start\n{2},groom,stop\n", count)
        ),
    ),
    "prefixed": (
        "m1.csv",
        lambda count: "label,boutStart,boutEnd\n" + _repeat_bouts("groom,{1},{2}\n", count),
    ),
}
