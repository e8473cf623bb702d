from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from dashboard.notify.unsubscribe import holder_of, set_subscribed


@login_not_required
@csrf_exempt
@never_cache
def unsubscribe(request: HttpRequest, name: str) -> HttpResponse:
    """RFC 8058: the signed link is all the proof needed. Mail scanners open links, so only a POST changes anything."""
    if (found := holder_of(name)) is None:
        raise Http404("This link is incomplete, or the emails that it came with have been stopped already")
    subscription, address = found
    is_subscribed = address in subscription.recipients
    if request.method == "POST":
        is_subscribed = "again" in request.POST
        set_subscribed(subscription, address, wanted=is_subscribed)
    context = {"name": subscription.name, "address": address, "is_subscribed": is_subscribed}
    return render(request, "notify/unsubscribe.html", context)
