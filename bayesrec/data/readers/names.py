"""The names that people usually give to columns."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any


def _ids(words: str) -> str:
    return " ".join(
        word + end for word in words.split() for end in ("id", "编号", "idx", "no", "number", "code")
    )


_USERS = (
    "user customer reviewer member visitor reader rater person client account profile 用户 客户 顾客 会员"
)
_ITEMS = (
    "item movie product book film song track article page joke anime game business recipe artist show "
    "restaurant course app news video 物品 商品 电影 产品 页面 图书 项目"
)
_TITLES = (
    "title movietitle booktitle itemtitle producttitle itemname moviename productname 标题 电影名 商品名称"
)

# Bars divide a role's names into tiers. A column in an earlier tier wins, and two in one tier are ambiguous.
_NAMES = {
    "user": f"user uid {_ids('user 用户')} | {_ids(_USERS)} custid | {_USERS} "
    "| username customername reviewername 用户名",
    "item": f"item iid asin isbn sku stockcode {_ids(_ITEMS)} | {_ITEMS} parentasin | url 网址 | {_TITLES}",
    "rating": "myrating myscore yourrating | rating ratings overall stars star score 评分 打分 星级 分数 "
    "bookrating userrating starrating movierating reviewscore reviewrating "
    "| rate vote grade value like liked preference",
    "time": "time timestamp unixreviewtime unixtime unixtimestamp epoch ts 时间戳 "
    "| datetime ratedat ratingtime eventtime timestampms 时间 评分时间 "
    "| date ratingdate daterated reviewdate reviewtime invoicedate orderdate createdat 日期",
    "event": "event eventtype action behavior behaviour 行为 事件 | type kind",
    "order": "order step sequence",
    "count": "count quantity qty plays playcount 数量 次数",
    "title": f"{_TITLES} | name 名称",
    "text": "text 文本 | review reviewtext content body message comment document sentence sms html tweet "
    f"评论 内容 正文 | description headline 描述 | {_TITLES}",
    "label": "label 标签 | class target sentiment category topic 类别 分类 | cat",
    "id": "id 编号",
}
_TIERS = {role: [set(tier.split()) for tier in names.split("|")] for role, names in _NAMES.items()}
_ALL = {name for tiers in _TIERS.values() for tier in tiers for name in tier}


def normalized(name: Any) -> str:
    """Drop case, spaces and punctuation, so that ``Movie ID`` and ``movie_id`` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold()))


def _stem(name: Any) -> str:
    """Also drop a trailing remark or type, as in ``Rating (1-5)`` and ``rating:float``."""
    return normalized(re.split(r"[(\[（]|:\w+$", str(name))[0])


def best_matches(role: str, names: Mapping[int, Any]) -> list[int]:
    """Return the positions of the `names` that suit `role` best: none, one, or several equally good."""
    matches = ([at for at, name in names.items() if _stem(name) in tier] for tier in _TIERS[role])
    return next(filter(None, matches), [])


def is_usual_name(cell: str) -> bool:
    """Tell whether `cell` is a usual name for a column."""
    return normalized(cell.partition(":")[0] if " " not in cell else cell) in _ALL


def id_matches(names: Mapping[int, Any]) -> list[int]:
    """Return the positions of the `names` that could head the ids of a table of users or items."""
    usual = _TIERS["id"][0].union(*_TIERS["item"][:2], *_TIERS["user"][:3])
    return [position for position, name in names.items() if _stem(name) in usual]
